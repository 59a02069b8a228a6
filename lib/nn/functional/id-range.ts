// Refuses ids that are outside an embedding table. On a GPU such an id is a device-side assert, which ends CUDA for
// the whole process, and reading ids back would wait for the device. So their range is noted as they leave the host.
import { flatten } from '../../common/tree';
import { scope, Tensor } from '../../tensor';

type Range = [least: number | bigint, most: number | bigint];

/** The range of each tensor of ids in this thread's latest batch, by its storage on the device, which views share. */
const noted = new Map<Tensor['storageId'], Range>();

function rangeOf(ids: Tensor): Range {
  return scope(() => [ids.min().item({ bigint: true }), ids.max().item({ bigint: true })]);
}

const fits = ([least, most]: Range, rows: number): boolean => least >= 0 && most < rows;

/** Notes the integers of a batch on the host, of which `moved` is the copy on a device. */
export function noteIdRanges(batch: unknown, moved: unknown): void {
  const copies = flatten(moved).leaves;
  noted.clear();
  flatten(batch).leaves.forEach((ids, index) => {
    const copy = copies[index];
    const isIds = ids instanceof Tensor && ['int32', 'int64'].includes(ids.dtype) && ids.numel() > 0;
    if (isIds && copy instanceof Tensor) noted.set(copy.storageId, rangeOf(ids));
  });
}

/** Throws unless each of `ids` is one of `rows`. It waits for their device. */
export function checkIdRange(call: string, ids: Tensor, rows: number, options?: ErrorOptions): void {
  const range = ids.numel() > 0 && scope(() => rangeOf(ids.cpu()));
  if (!range || fits(range, rows)) return;
  const [least, most] = range;
  throw new RangeError(
    `${call}: the table has rows 0 to ${rows - 1}, but the input holds ${least < 0 ? least : most}. Give it a row for every id.`,
    options,
  );
}

/**
 * {@link checkIdRange}, only if the noted range of `ids` does not fit. That range is no proof, because the model may
 * have sliced the ids or changed them in place.
 */
export function screenIds(call: string, ids: Tensor, table: Tensor): void {
  const range = noted.size > 0 && noted.get(ids.storageId);
  if (range && !fits(range, table.size(0))) checkIdRange(call, ids, table.size(0));
}
