// What the tests of jobs share.
import { readdirSync, readFileSync } from 'node:fs';
import type { JobError, JobEvent, TrainingJob } from 'fulmen';

/** The living processes of the job whose main process is, or was, `pid`. */
export function processesOf(pid: number): number[] {
  const isMember = (id: string): boolean => {
    try {
      const [state, , group] = readFileSync(`/proc/${id}/stat`, 'utf8').split(') ')[1].split(' ');
      return state !== 'Z' && Number(group) === pid;
    } catch {
      return false;
    }
  };
  return readdirSync('/proc').filter(isMember).map(Number).filter(Boolean);
}

/** All that iterating over `source` gives. */
export async function eventsOf(source: AsyncIterable<JobEvent>): Promise<JobEvent[]> {
  const events = [];
  for await (const event of source) events.push(event);
  return events;
}

/** Why `job` fails. */
export function failureOf(job: TrainingJob): Promise<JobError> {
  return job.result.then(
    () => Promise.reject(new Error('The job succeeded.')),
    (error: JobError) => error,
  );
}
