// The default floating-point dtype. libtorch's own is shared by every thread, so it stays float32 and each
// instance of Fulmen applies this one itself: see `dispatch/promotion.ts`.
import { checkChoice } from '../common/arguments';
import type { FloatDType } from './dtype';
import { runSynchronously } from './synchronous';

const choices: readonly FloatDType[] = ['float32', 'float64', 'float16', 'bfloat16'];

let current: FloatDType = 'float32';

/** The dtype that factories use when given none, and that integers promote to. */
export function getDefaultDtype(): FloatDType {
  return current;
}

/** Sets the default floating-point dtype, for this thread. */
export function setDefaultDtype(dtype: FloatDType): void {
  current = checkChoice('torch.setDefaultDtype', 'default dtype', dtype, choices);
}

/** Runs the synchronous `body` with another default dtype. */
export function withDefaultDtype<T>(dtype: FloatDType, body: () => T): T {
  const previous = current;
  setDefaultDtype(dtype);
  try {
    return runSynchronously('torch.withDefaultDtype', body);
  } finally {
    current = previous;
  }
}
