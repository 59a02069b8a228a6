// What a run tells the host, in one array: the first check that failed, and the value at fault.
import { TorchError } from '../../tensor';
import type { Builder } from './builder';
import type { Port } from './memory';
import type { Check, Report } from './signature';
import type { Value } from './value';

/** Collects the checks of one program into its report. */
export class Reporter {
  readonly checks: Check[] = [];
  /** The number of the failed check, counted from 1, and the value at fault. */
  #failure: Value;

  constructor(private readonly builder: Builder) {
    this.#failure = builder.full(0, { dtype: 'float64', shape: [2] });
  }

  /** Fails the run if any element of `isWrong` is true. `subject` has the values to blame. */
  check(check: Check, isWrong: Value, subject: Value): void {
    const number = this.builder.scalar(this.checks.push(check), 'float64').flatten();
    const culprit = subject.to('float64').where(isWrong, -Infinity).amax().flatten();
    const isFirst = isWrong
      .amax()
      .flatten()
      .and(this.#failure.narrow(0, 0, 1).eq(0));
    this.#failure = this.#failure.fill(isFirst, number.concat(0, culprit));
  }

  /** The report, unless the program checks nothing. */
  results(): Port<Report>[] {
    if (this.checks.length === 0) return [];
    return [[this.#failure, { kind: 'report', dtype: 'float64', length: this.#failure.count }]];
  }
}

/** Throws as eager mode would have, if the bytes of a run's `report` say that one of its `checks` failed. */
export function throwIfFailed(checks: readonly Check[], report: Uint8Array): void {
  const [failed, culprit] = new Float64Array(report.buffer);
  if (failed === 0) return;
  const { kind, message, call } = checks[failed - 1];
  const text = `${message.replace('{}', String(culprit))}\nThe failing call ran on XLA: ${call}`;
  throw kind === 'IndexError' ? new RangeError(text) : new TorchError(text);
}
