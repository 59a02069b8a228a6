// Gives each batch a scope, from which the tensors that user code has stored in its fields escape.
import { Logger, type TrainerView } from '../../core';
import { DataLoader } from '../../data';
import { Metric } from '../../metrics';
import { Module } from '../../nn/module';
import { Optimizer } from '../../optim';
import { FieldScanner, Scope } from '../../tensor';
import { within, type Task } from '../task';

const keepsItsOwn = (value: object): boolean =>
  value instanceof Optimizer ||
  value instanceof Metric ||
  value instanceof DataLoader ||
  value instanceof Logger;

/** One run's scopes. */
export class BatchScopes {
  readonly #scanner = new FieldScanner({
    follow: (value) => value instanceof Module,
    ignore: (value) => value === this.trainer || keepsItsOwn(value),
  });

  /** `holders` gives the objects in whose fields user code may store tensors. */
  constructor(
    private readonly trainer: TrainerView,
    private readonly holders: () => object[],
  ) {}

  /** Runs `task`, and then frees the tensors that it made and neither returned nor stored. */
  *run<T>(task: Task<T>): Task<T> {
    const scope = new Scope();
    let result: T | undefined;
    try {
      return (result = yield* within((stretch) => scope.run(stretch), task));
    } finally {
      scope.keepReachable(this.#scanner, this.holders());
      scope.close(result);
    }
  }
}
