// Events added up by name, and their table.
import { bindArguments, checkChoice, type Arguments } from '../../common/arguments';
import { camelCase, snakeCase } from '../../common/names';
import { checkWhole } from '../../common/ranges';
import { formatTable } from '../../common/table';
import { NO_USAGE, type FunctionEvent, type Usage } from './events';

/** All events of one name, and perhaps of one list of shapes. */
export interface FunctionEventAvg extends Usage, Pick<FunctionEvent, 'kind' | 'inputShapes'> {
  /** Their name. */
  key: string;
  count: number;
  /** The mean of one call, in microseconds. */
  cpuTime: number;
  deviceTime: number;
}

type OnDevice = 'cpu' | 'cuda' | 'device';

/** A column to sort by, under PyTorch's name. */
export type SortKey =
  `${OnDevice}_time` | `${'' | 'self_'}${OnDevice}_${'time_total' | 'memory_usage'}` | 'count' | 'flops';

/** Options of `EventList.table`. */
export interface TableOptions {
  /** Puts the largest first. Default: the order of the first calls. */
  sortBy?: SortKey | null;
  /** `-1` for all. Default: 100. */
  rowLimit?: number;
}

type Measure = keyof Usage | 'count' | 'cpuTime' | 'deviceTime';

const USAGES = Object.keys(NO_USAGE) as (keyof Usage)[];
const SORT_KEYS = [...USAGES, 'count', 'cpuTime', 'deviceTime']
  .map(snakeCase)
  .flatMap((key) => [...new Set([key, key.replace('device', 'cuda')])]) as SortKey[];
const MAX_NAME_WIDTH = 60;

/** Returns the option `name` if it is a {@link SortKey}. */
export function checkSortKey(call: string, name: string, key: unknown): SortKey {
  return checkChoice(call, name, key, SORT_KEYS);
}

function formatTime(microseconds: number): string {
  if (microseconds >= 1e6) return `${(microseconds / 1e6).toFixed(3)}s`;
  return microseconds >= 1e3 ? `${(microseconds / 1e3).toFixed(3)}ms` : `${microseconds.toFixed(3)}us`;
}

function formatBytes(bytes: number): string {
  const power = Math.min(3, Math.floor(Math.log2(Math.abs(bytes) || 1) / 10));
  return power === 0 ? `${bytes} B` : `${(bytes / 1024 ** power).toFixed(2)} ${'KMG'[power - 1]}iB`;
}

/** A column is left out where all its values are 0. */
const COLUMNS: [title: string, measure: Measure, format: (value: number) => string][] = [
  ['Self CPU', 'selfCpuTimeTotal', formatTime],
  ['CPU total', 'cpuTimeTotal', formatTime],
  ['CPU time avg', 'cpuTime', formatTime],
  ['Self CUDA', 'selfDeviceTimeTotal', formatTime],
  ['CUDA total', 'deviceTimeTotal', formatTime],
  ['CPU Mem', 'cpuMemoryUsage', formatBytes],
  ['Self CPU Mem', 'selfCpuMemoryUsage', formatBytes],
  ['CUDA Mem', 'deviceMemoryUsage', formatBytes],
  ['Self CUDA Mem', 'selfDeviceMemoryUsage', formatBytes],
  ['FLOPs', 'flops', String],
  ['# of Calls', 'count', String],
];

/** What `keyAverages` gives: an array that can lay itself out. */
export type EventList = FunctionEventAvg[] & {
  /** A row for each entry, with the totals below. */
  table(...args: Arguments<TableOptions, ['sortBy', 'rowLimit']>): string;
};

function table(entries: readonly FunctionEventAvg[], args: readonly unknown[]): string {
  const { sortBy, rowLimit } = bindArguments<TableOptions>('table', args, { sortBy: null, rowLimit: 100 });
  const order =
    sortBy && (camelCase(checkSortKey('table', 'sortBy', sortBy).replace('cuda', 'device')) as Measure);
  const sorted = order ? entries.toSorted((a, b) => b[order] - a[order]) : entries;
  const shown = checkWhole('table', 'rowLimit', rowLimit, -1) < 0 ? sorted : sorted.slice(0, rowLimit);

  const hostTime = entries.reduce((sum, entry) => sum + entry.selfCpuTimeTotal, 0);
  const deviceTime = entries.reduce(
    (sum, entry) => sum + (entry.kind === 'kernel' ? entry.deviceTimeTotal : 0),
    0,
  );
  const columns = COLUMNS.filter(([, measure]) => entries.some((entry) => entry[measure] !== 0));
  const hasShapes = entries.some(({ inputShapes }) => inputShapes.length > 0);
  const numeric = ['Self CPU %', ...columns.map(([title]) => title)];
  const rows = shown.map((entry) => [
    entry.key.length > MAX_NAME_WIDTH ? `${entry.key.slice(0, MAX_NAME_WIDTH - 1)}…` : entry.key,
    `${((100 * entry.selfCpuTimeTotal) / (hostTime || 1)).toFixed(2)}%`,
    ...columns.map(([, measure, format]) => format(entry[measure])),
    ...(hasShapes ? [JSON.stringify(entry.inputShapes)] : []),
  ]);
  return [
    formatTable(['Name', ...numeric, ...(hasShapes ? ['Input Shapes'] : [])], rows, numeric),
    `Self CPU time total: ${formatTime(hostTime)}`,
    ...(deviceTime > 0 ? [`Self CUDA time total: ${formatTime(deviceTime)}`] : []),
  ].join('\n');
}

/** Adds up the events of each name, or with `byShape` of each name and list of shapes. */
export function averagesOf(events: readonly FunctionEvent[], byShape: boolean): EventList {
  const groups = new Map<string, FunctionEventAvg>();
  for (const event of events) {
    const { name: key, kind } = event;
    const inputShapes = byShape ? event.inputShapes : [];
    const id = JSON.stringify([key, kind, inputShapes]);
    const group = groups.get(id) ?? {
      key,
      kind,
      inputShapes,
      count: 0,
      cpuTime: 0,
      deviceTime: 0,
      ...NO_USAGE,
    };
    groups.set(id, group);
    for (const usage of USAGES) group[usage] += event[usage];
    group.count++;
    group.cpuTime = group.cpuTimeTotal / group.count;
    group.deviceTime = group.deviceTimeTotal / group.count;
  }
  const entries = [...groups.values()];
  return Object.defineProperty(entries, 'table', {
    value: (...args: unknown[]) => table(entries, args),
  }) as EventList;
}
