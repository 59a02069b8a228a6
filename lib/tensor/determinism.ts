// Whether operators must be repeatable. The switch holds for the whole process.
import { bindArguments, type Arguments } from '../common/arguments';
import { native } from './native';

/** Makes operators that have no repeatable implementation throw, or with `warnOnly` warn. */
export function useDeterministicAlgorithms(
  mode: boolean,
  ...args: Arguments<{ warnOnly?: boolean }, ['warnOnly']>
): void {
  const { warnOnly } = bindArguments('torch.useDeterministicAlgorithms', args, { warnOnly: false });
  native.setDeterministic(mode, warnOnly);
}

/** The `mode` last given to {@link useDeterministicAlgorithms}. */
export function areDeterministicAlgorithmsEnabled(): boolean {
  return native.isDeterministic();
}

/** The `warnOnly` last given to {@link useDeterministicAlgorithms}. */
export function isDeterministicAlgorithmsWarnOnlyEnabled(): boolean {
  return native.isDeterministicWarnOnly();
}
