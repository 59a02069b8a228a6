// Finds or creates the experiment and the run that a logger writes to.
import { describe } from '../../common/values';
import { Refusal, type Client } from './client';

/** What names a run. The two ids are filled in as the server gives them. */
export interface Run {
  experimentName: string;
  artifactLocation: string | null;
  runName: string | null;
  tags: { key: string; value: string }[];
  experimentId?: string;
  runId?: string;
}

interface RunAnswer {
  run?: { info?: { run_id?: unknown; experiment_id?: unknown } };
}

/** Makes sure that `run` exists on the server, and gives it its ids. */
export async function openRun(client: Client, run: Run): Promise<void> {
  if (run.runId && run.experimentId) return;
  const answer = run.runId
    ? await client.get<RunAnswer>('runs/get', { run_id: run.runId })
    : await client.post<RunAnswer>('runs/create', {
        experiment_id: await experimentId(client, run),
        run_name: run.runName ?? undefined,
        start_time: Date.now(),
        tags: run.tags,
      });
  run.experimentId = checkId(answer.run?.info?.experiment_id);
  run.runId = checkId(answer.run?.info?.run_id);
}

async function experimentId(
  client: Client,
  { experimentName: name, artifactLocation }: Run,
): Promise<string> {
  const find = async (): Promise<unknown> => {
    type Found = { experiment?: { experiment_id?: unknown } };
    return (await client.get<Found>('experiments/get-by-name', { experiment_name: name })).experiment
      ?.experiment_id;
  };
  const create = async (): Promise<unknown> => {
    const body = { name, artifact_location: artifactLocation ?? undefined };
    return (await client.post<{ experiment_id?: unknown }>('experiments/create', body)).experiment_id;
  };
  // Another run may create the experiment between the two requests.
  return checkId(
    await find().catch(on('RESOURCE_DOES_NOT_EXIST', create)).catch(on('RESOURCE_ALREADY_EXISTS', find)),
  );
}

function on(errorCode: string, recover: () => Promise<unknown>): (error: unknown) => Promise<unknown> {
  return (error) => {
    if (error instanceof Refusal && error.errorCode === errorCode) return recover();
    throw error;
  };
}

/** Ids become folders of checkpoints, so they must not be paths. */
export function checkId(id: unknown): string {
  if (typeof id === 'string' && /^[\w-]{1,100}$/.test(id)) return id;
  throw new TypeError(`MLFlowLogger: ${describe(id)} is not the id of a run or an experiment.`);
}
