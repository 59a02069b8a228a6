// What the callbacks that follow a logged metric share.
import { checkChoice } from '../common/arguments';
import { describe } from '../common/values';
import type { Metrics } from '../core';
import { Tensor, tensor } from '../tensor';

/** Whether smaller or larger values of a metric are better. */
export type MonitorMode = 'min' | 'max';

/** Throws unless `monitor` can name a metric and `mode` is one. */
export function checkMonitor(call: string, monitor: unknown, mode: unknown): void {
  checkChoice(call, 'mode', mode, ['min', 'max']);
  if (typeof monitor === 'string' && monitor !== '') return;
  throw new TypeError(`${call}: monitor must be the name of a logged metric, received ${describe(monitor)}.`);
}

/** Whether `score` is strictly better than `other`. NaN never is. */
export function isBetter(mode: MonitorMode, score: number, other: number): boolean {
  return mode === 'min' ? score < other : score > other;
}

/** The score that every finite one beats. */
export function worstScore(mode: MonitorMode): number {
  return mode === 'min' ? Infinity : -Infinity;
}

/** The message for a monitored metric that is not among `metrics`. */
export function notLogged(callback: string, monitor: string, metrics: Metrics): string {
  const logged = Object.keys(metrics).slice(0, 50).join(', ') || '(none)';
  return (
    `${callback} monitors '${monitor}', which has not been logged. ` +
    `Call this.log('${monitor}', value) in a step, or monitor one of: ${logged}.`
  );
}

/** A score as Lightning saves it, and needs to find it when it resumes. */
export function saveScore(score: number | undefined): Tensor | null {
  return score === undefined ? null : tensor(score, { dtype: 'float64' });
}

/** The reverse of {@link saveScore}. */
export function loadScore(saved: unknown): number | undefined {
  if (saved instanceof Tensor) return saved.item();
  return typeof saved === 'number' ? saved : undefined;
}

/** Lightning's `state_key`: the class's name, then a dict whose values are given as Python prints them. */
export function stateKeyOf(callback: object, settings: Record<string, string | number>): string {
  const entries = Object.entries(settings).map(([name, value]) => `'${name}': ${value}`);
  return `${callback.constructor.name}{${entries.join(', ')}}`;
}
