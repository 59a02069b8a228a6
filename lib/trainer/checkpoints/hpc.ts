// The numbered checkpoints that a SLURM job saves before it is requeued.
import { SLURMEnvironment } from '../../plugins';
import { StoredCheckpoints } from '../../plugins/stored-checkpoints';
import { joinLocation } from '../../storage';
import type { Strategy } from '../../strategies';

/** The tasks of a job array often share a folder, so each has names of its own. */
const NAME = /^hpc_ckpt_(?:task(\d+)_)?(\d+)\.ckpt$/;

/** The checkpoints of one folder, as one job sees them. */
export interface HpcCheckpoints {
  /** The newest that this job or array task saved. */
  own: string | undefined;
  /** `own`, or else the newest that is no other array task's. Outside an array, the folder's only task counts too. */
  last: string | undefined;
  /** The name for the next. */
  next: string;
}

/** Lists `folder` for the job that `strategy` runs in. */
export async function hpcCheckpoints(
  folder: string,
  { checkpointIo, clusterEnvironment: cluster }: Strategy,
): Promise<HpcCheckpoints> {
  const highest = new Map<string | undefined, number>();
  for (const { name } of await new StoredCheckpoints(checkpointIo).entriesIn(folder)) {
    const [, task, number] = NAME.exec(name) ?? [];
    if (number) highest.set(task, Math.max(highest.get(task) ?? 0, Number(number)));
  }
  const fileOf = (task: string | undefined, number: number): string =>
    joinLocation(folder, `hpc_ckpt_${task === undefined ? '' : `task${task}_`}${number}.ckpt`);
  const newest = (task: string | undefined): string | undefined =>
    highest.has(task) ? fileOf(task, highest.get(task)!) : undefined;

  const task = cluster instanceof SLURMEnvironment ? cluster.arrayTaskId?.toString() : undefined;
  const [other] = task === undefined && highest.size === 1 ? highest.keys() : [];
  const own = newest(task);
  return { own, last: own ?? newest(other), next: fileOf(task, (highest.get(task) ?? 0) + 1) };
}
