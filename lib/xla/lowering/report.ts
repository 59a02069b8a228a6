// What a run tells the host, in one array: the first check that failed, the value at fault, and the numbers to read.
import { TorchError } from '../../tensor';
import type { Builder } from './builder';
import type { Port } from './memory';
import type { Check, Lowered, Report } from './signature';
import type { Value } from './value';

const HEAD = 2;

export class Reporter {
  readonly checks: Check[] = [];
  readonly #reads: Value[] = [];
  /** The number of the failed check, counted from 1, and the value at fault. */
  #failure: Value;

  constructor(private readonly builder: Builder) {
    this.#failure = builder.full(0, { dtype: 'float64', shape: [HEAD] });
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

  read(scalar: Value): void {
    this.#reads.push(scalar.to('float64').flatten());
  }

  /** The report, unless there is nothing to tell. */
  results(): Port<Report>[] {
    if (this.checks.length + this.#reads.length === 0) return [];
    const report = this.#failure.concat(0, ...this.#reads);
    return [[report, { kind: 'report', dtype: 'float64', length: report.count }]];
  }
}

/** The numbers that a run has read, in order. If one of its checks failed, this throws as eager mode would have. */
export function readReport({ checks }: Pick<Lowered, 'checks'>, report: Float64Array): number[] {
  const [failed, culprit] = report;
  if (failed === 0) return [...report.subarray(HEAD)];
  const { kind, message, call } = checks[failed - 1];
  const text = `${message.replace('{}', String(culprit))}\nThe failing call ran on XLA: ${call}`;
  throw kind === 'IndexError' ? new RangeError(text) : new TorchError(text);
}
