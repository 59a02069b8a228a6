// Replicas of the model within one process.
import type { Awaitable } from '../core';
import { Strategy, type RunRequest } from './strategy';
import { unavailable } from './unavailable';

/** `strategy: 'dp'`: each batch is split over the devices, and the outputs are gathered for the step-end hook. */
export class DataParallelStrategy extends Strategy {
  static override distributedBackend = 'dp';

  override setupEnvironment(_request: RunRequest): Awaitable<void> {
    throw unavailable(this);
  }
}
