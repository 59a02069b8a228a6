// Finds or creates the experiment and the run that a logger writes to.
import { describe } from '../../common/values';
import { warn } from '../../common/warn';
import { MlflowError, type Client } from './client';

/** What names a run. The two ids are filled in as the server gives them. */
export interface Run {
  experimentName: string;
  artifactLocation: string | null;
  runName: string | null;
  tags: { key: string; value: string }[];
  experimentId?: string;
  runId?: string;
}

interface RunInfo {
  run_id?: unknown;
  experiment_id?: unknown;
  status?: string;
  lifecycle_stage?: string;
}

interface Experiment {
  experiment_id?: unknown;
  lifecycle_stage?: string;
}

/** How many names are tried in place of a deleted experiment's. */
const MAX_SUBSTITUTES = 20;

/** Makes sure that `run` exists on the server and shows as running, and gives it its ids. */
export async function openRun(client: Client, run: Run): Promise<void> {
  const info = (await reopenRun(client, run)) ?? (await createRun(client, run));
  run.experimentId = checkId(info.experiment_id);
  run.runId = checkId(info.run_id);
}

async function reopenRun(client: Client, { runId, experimentId }: Run): Promise<RunInfo | undefined> {
  if (!runId) return undefined;
  const info =
    (await client.get<{ run?: { info?: RunInfo } }>('runs/get', { run_id: runId })).run?.info ?? {};
  if (info.lifecycle_stage === 'deleted') {
    warn(`MLFlowLogger: the run ${runId} was deleted, so a new run takes its place.`);
    return undefined;
  }
  const isResumed = experimentId === undefined;
  if (isResumed || (info.status ?? 'RUNNING') !== 'RUNNING')
    await client.post('runs/update', { run_id: runId, status: 'RUNNING' });
  return info;
}

async function createRun(client: Client, run: Run): Promise<RunInfo> {
  const answer = await client.post<{ run?: { info?: RunInfo } }>('runs/create', {
    experiment_id: await activeExperimentId(client, run),
    run_name: run.runName ?? undefined,
    start_time: Date.now(),
    tags: run.tags,
  });
  return answer.run?.info ?? {};
}

/** A deleted experiment takes no runs and keeps its name, so a numbered name stands in for it. */
async function activeExperimentId(
  client: Client,
  { experimentName, artifactLocation }: Run,
): Promise<string> {
  for (let number = 1; number <= MAX_SUBSTITUTES; number++) {
    const name = number === 1 ? experimentName : `${experimentName}-${number}`;
    const experiment = await findOrCreateExperiment(client, name, artifactLocation);
    if (experiment.lifecycle_stage === 'deleted') continue;
    if (number > 1) {
      warn(
        `MLFlowLogger: the experiment '${experimentName}' was deleted, so this run is logged to '${name}'. ` +
          'Restore it with `mlflow experiments restore`, or choose another experimentName.',
      );
    }
    return checkId(experiment.experiment_id);
  }
  throw new Error(`the experiment '${experimentName}' was deleted`);
}

function findOrCreateExperiment(
  client: Client,
  name: string,
  artifactLocation: string | null,
): Promise<Experiment> {
  const find = async (): Promise<Experiment> =>
    (await client.get<{ experiment?: Experiment }>('experiments/get-by-name', { experiment_name: name }))
      .experiment ?? {};
  const create = (): Promise<Experiment> =>
    client.post('experiments/create', { name, artifact_location: artifactLocation ?? undefined });
  // Another run may create the experiment between the two requests.
  return find().catch(on('RESOURCE_DOES_NOT_EXIST', create)).catch(on('RESOURCE_ALREADY_EXISTS', find));
}

function on<T>(errorCode: string, recover: () => Promise<T>): (error: unknown) => Promise<T> {
  return (error) => {
    if (error instanceof MlflowError && error.errorCode === errorCode) return recover();
    throw error;
  };
}

/** Ids become folders of checkpoints, so they must not be paths. */
export function checkId(id: unknown): string {
  if (typeof id === 'string' && /^[\w-]{1,100}$/.test(id)) return id;
  throw new TypeError(`MLFlowLogger: ${describe(id)} is not the id of a run or an experiment.`);
}
