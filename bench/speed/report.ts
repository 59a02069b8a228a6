// Turns measurements into Markdown tables and a chart.
import type { Measurement } from './session';

/** The value below which this share of `values` lies. */
function quantile(values: readonly number[], share: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  const place = share * (sorted.length - 1);
  return sorted[Math.floor(place)] * (1 - (place % 1)) + sorted[Math.ceil(place)] * (place % 1);
}

const stepTime = ({ stepSeconds }: Measurement): number => quantile(stepSeconds, 0.5);
const milliseconds = (result: Measurement): string => `${Number((1000 * stepTime(result)).toPrecision(3))}`;
const mebibytes = ({ peakBytes }: Measurement): string => (peakBytes / 2 ** 20).toFixed(0);

function table(header: string[], rows: string[][]): string {
  return [header, header.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

/** The range of the middle half of `values`, as a share of their median. */
function spread(values: readonly number[]): string {
  return `${((100 * (quantile(values, 0.75) - quantile(values, 0.25))) / quantile(values, 0.5)).toFixed(0)}%`;
}

/** Each peer's time for a step against the first peer's, and then the `columns`. */
function timesTable(
  title: string,
  results: Measurement[],
  columns: Record<string, (result: Measurement) => string>,
): string {
  const rows = results.map((result) => [
    result.peer,
    milliseconds(result),
    spread(result.stepSeconds),
    (stepTime(result) / stepTime(results[0])).toFixed(2),
    ...Object.values(columns).map((cell) => cell(result)),
  ]);
  return table([title, 'ms a step', 'Spread', `Time ÷ ${results[0].peer}'s`, ...Object.keys(columns)], rows);
}

/** One workload's peers. */
export function comparison(workload: string, results: Measurement[]): string {
  return timesTable(workload, results, {
    'Warm-up, s': ({ warmUpSeconds }) => warmUpSeconds.toFixed(1),
    'Peak, MiB': mebibytes,
    'Last loss': ({ loss }) => loss.toFixed(4),
  });
}

/** The host's cost of a step on the simulated runtime. */
export function hostCost(workload: string, results: Measurement[]): string {
  return timesTable(`${workload} (simulated CUDA runtime, no GPU)`, results, {
    'CPU ms, all threads': ({ cpuSeconds }) => (1000 * cpuSeconds).toFixed(1),
    'Full collections a step': ({ collections }) => (Number.isNaN(collections) ? '' : collections.toFixed(3)),
  });
}

/** Each peer's times from the start of its process to the end of its first step, against the first peer's. */
export function starts(seconds: Map<string, number[]>): string {
  const medians = Array.from(seconds.values(), (times) => quantile(times, 0.5));
  const rows = Array.from(seconds, ([peer, times], i) => [
    peer,
    medians[i].toFixed(2),
    spread(times),
    (medians[i] / medians[0]).toFixed(2),
  ]);
  return table(['start', 'Seconds', 'Spread', `Time ÷ ${rows[0][0]}'s`], rows);
}

/** How a step's time and the peak memory change when one thing is ten times as large. The first result is the base. */
export function growth(names: string[], results: Measurement[]): string {
  const rows = results.map((result, i) => [
    i === 0 ? names[i] : `10 × ${names[i]}`,
    milliseconds(result),
    (stepTime(result) / stepTime(results[0])).toFixed(2),
    mebibytes(result),
  ]);
  return table(['Growth', 'ms a step', 'Time ÷ base', 'Peak, MiB'], rows);
}

const [LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT] = [130, 430, 17];

/** An SVG of each peer's steps a second, in a group of bars for each workload. */
export function chart(workloads: Map<string, Measurement[]>): string {
  const lines: string[] = [];
  let y = 0;
  for (const [workload, results] of workloads) {
    lines.push(
      `<text x="8" y="${(y += ROW_HEIGHT + 10)}" font-weight="bold">${workload}: steps a second</text>`,
    );
    const best = Math.min(...results.map(stepTime));
    for (const result of results) {
      const width = Math.round((BAR_WIDTH * best) / stepTime(result));
      const colour = result.peer.startsWith('fulmen') ? '#d9480f' : '#868e96';
      lines.push(
        `<text x="${LABEL_WIDTH - 6}" y="${(y += ROW_HEIGHT)}" text-anchor="end">${result.peer}</text>` +
          `<rect x="${LABEL_WIDTH}" y="${y - 11}" width="${width}" height="13" fill="${colour}"/>` +
          `<text x="${LABEL_WIDTH + width + 6}" y="${y}">${Number((1 / stepTime(result)).toPrecision(3))}</text>`,
      );
    }
  }
  const size = `width="${LABEL_WIDTH + BAR_WIDTH + 60}" height="${y + ROW_HEIGHT}"`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="12">`,
    `<rect ${size} fill="#fff"/>`,
    ...lines,
    '</svg>\n',
  ].join('\n');
}
