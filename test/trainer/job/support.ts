// What the tests of jobs share.
import type { JobError, JobEvent, TrainingJob } from 'fulmen';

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
