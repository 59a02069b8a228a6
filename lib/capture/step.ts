// The compiled step that is running on this thread, and the ways in which the library avoids interrupting it.
import { backendOf, ops, TorchError, type Tensor } from '../tensor';
import type { NativeScalar } from '../tensor/native';
import { randomContext } from '../tensor/random-stream';
import { native, type Session } from './native';

/** A call of `readLater` that has yet to be answered. Unless its number is `known`, the addon has it once the step has run. */
interface Read {
  known: number | undefined;
  use: (value: number) => void;
}

/** The steps of a run on XLA, which traces them in place of a session for as long as it lasts. */
export interface DeferredSteps {
  readonly isInStep: boolean;
  readLater(value: number | Tensor, use: (value: number) => void): void;
  finishReads(): void;
}

let deferred: DeferredSteps | undefined;
let running: Session | undefined;
const reads: Read[] = [];

/** Leaves this thread's steps to `steps`. No session begins meanwhile, because a replay needs tensors on the host. */
export function deferStepsTo(steps: DeferredSteps | undefined): void {
  deferred = steps;
}

/** Whether a compiled step is running, or steps are deferred. */
export function isCompiling(): boolean {
  return running !== undefined || deferred !== undefined;
}

/** Whether the running step is for XLA, where no shape may depend on values. */
export function isDeferredStep(): boolean {
  return deferred?.isInStep ?? false;
}

/** Begins a step of `session`. */
export function beginStep(session: Session): void {
  // Swapping the caller's stream in at its first draw would interrupt the step.
  randomContext.value.stream.makeCurrent();
  native.beginCompiledStep(session);
  running = session;
}

/** Ends that step, and tells `onEnd` what the addon says of it. */
export function finishStep(session: Session, onEnd: (reason: string | null) => void): void {
  running = undefined;
  try {
    onEnd(native.endCompiledStep(session));
  } finally {
    if (reads.length > 0) deliver(native.takeReads(session));
  }
}

/** Answers the waiting reads in order. A step that has failed gives too few `values`, and its last reads are dropped. */
function deliver(values: readonly NativeScalar[]): void {
  let next = 0;
  for (const { known, use } of reads.splice(0)) {
    const value = known ?? values[next++];
    if (value !== undefined) use(Number(value));
  }
}

/**
 * Gives `use` a number, or the present value of a tensor of one element. In a compiled step that may happen as late
 * as the step's end, though always in the order of the calls.
 */
export function readLater(value: number | Tensor, use: (value: number) => void): void {
  if (deferred?.isInStep) return deferred.readLater(value, use);
  if (!running) return use(typeof value === 'number' ? value : Number(value.item()));
  const known = typeof value === 'number' ? value : native.readLater(value.handle);
  reads.push({ known: known === null ? undefined : Number(known), use });
}

/** Serves every {@link readLater} now, at the cost of running what the step has put off. */
export function finishReads(): void {
  deferred?.finishReads();
  if (running && reads.length > 0) deliver(native.takeAllReads(running));
}

/**
 * In a compiled step on the CPU or a GPU, makes the step fail with `message` if any element of `findWrong()` is true. Gives
 * whether that settles the check of `subject`. If not, the caller must check for itself, and can then say more.
 */
export function refuseLater(subject: Tensor, findWrong: () => Tensor, message: string): boolean {
  const { isHost, hasStreams } = backendOf(subject.device);
  if (!(running || isDeferredStep()) || !(isHost || hasStreams)) return false;
  try {
    // On a GPU a failed assertion would end all use of the device.
    ops.aten._assert_async.msg(findWrong().any().logicalNot().cpu(), message);
    return true;
  } catch (error) {
    if (error instanceof TorchError && error.message.includes(message)) return false;
    throw error;
  }
}

/** Whether the graph of `output` leads to any of `leaves`. Asking does not interrupt a compiled step. */
export function leadsTo(output: Tensor, leaves: readonly Tensor[]): boolean {
  return native.leadsTo(
    output.handle,
    leaves.map(({ handle }) => handle),
  );
}

/**
 * Runs `body` ahead of what a compiled step has put off. It must use no tensors but those that it makes, and may
 * read `subject`. If the step has already used that, the calls that were put off run first.
 */
export function aside<T>(body: () => T, subject?: Tensor): T {
  return running && !(subject && native.isTouched(subject.handle)) ? native.aside(body) : body();
}
