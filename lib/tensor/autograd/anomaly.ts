// Anomaly mode. libtorch has one switch for the whole process.
import { checkOptions } from '../../common/arguments';
import { native } from '../native';
import { runSynchronously } from '../synchronous';

/** Whether anomaly mode is on. */
export function isAnomalyEnabled(): boolean {
  return native.isAnomalyEnabled();
}

/** Switches {@link detectAnomaly}'s checks on or off until further notice. */
export function setDetectAnomaly(enabled: boolean, checkNan = true): void {
  native.setAnomaly(enabled, checkNan);
}

/**
 * Runs `body`, slowly, so that a backward pass that produces NaN throws, and any error in a backward pass comes
 * with a warning that gives the stack of the forward call behind it.
 */
export function detectAnomaly<T>(body: () => T, options: { checkNan?: boolean } = {}): T {
  checkOptions('torch.autograd.detectAnomaly', options, ['checkNan']);
  const previous = [native.isAnomalyEnabled(), native.isAnomalyCheckingNan()] as const;
  setDetectAnomaly(true, options.checkNan);
  try {
    return runSynchronously('torch.autograd.detectAnomaly', body);
  } finally {
    setDetectAnomaly(...previous);
  }
}
