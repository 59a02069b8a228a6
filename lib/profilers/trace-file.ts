// The Trace Event Format, which Perfetto and chrome://tracing open.
const EVENTS_PER_WRITE = 4096;

/** A slice on a time line. Times are microseconds since 1970, so that the traces of several ranks line up. */
export interface Slice {
  name: string;
  /** Its category. */
  cat: string;
  /** Its start. */
  ts: number;
  dur: number;
  /** Its lane. */
  tid: number | string;
  args?: object;
}

/** The pieces of a file that shows `events` as one process, with this number and title. */
export function* traceFile<Event>(
  pid: number,
  title: string,
  events: readonly Event[],
  sliceOf: (event: Event) => Slice,
): Generator<Uint8Array> {
  const heading = { name: 'process_name', ph: 'M', pid, args: { name: title } };
  yield Buffer.from(`{"displayTimeUnit":"ms","traceEvents":[\n${JSON.stringify(heading)}`);
  for (let i = 0; i < events.length; i += EVENTS_PER_WRITE) {
    const part = events.slice(i, i + EVENTS_PER_WRITE);
    yield Buffer.from(
      part.map((event) => `,\n${JSON.stringify({ ...sliceOf(event), ph: 'X', pid })}`).join(''),
    );
  }
  yield Buffer.from('\n]}\n');
}
