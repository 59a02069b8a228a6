// Precisions by name.
import { checkChoice } from '../../common/arguments';
import { NativeAMPPlugin } from './mixed-precision';
import { PrecisionPlugin, type PrecisionName } from './precision-plugin';
import { DoublePrecisionPlugin, HalfPrecisionPlugin } from './true-precision';

const PLUGINS: Record<PrecisionName, () => PrecisionPlugin> = {
  '32-true': () => new PrecisionPlugin(),
  '64-true': () => new DoublePrecisionPlugin(),
  '16-mixed': () => new NativeAMPPlugin('16-mixed'),
  'bf16-mixed': () => new NativeAMPPlugin('bf16-mixed'),
  '16-true': () => new HalfPrecisionPlugin('16-true'),
  'bf16-true': () => new HalfPrecisionPlugin('bf16-true'),
};
const SHORT_NAMES: Record<string, PrecisionName> = {
  16: '16-mixed',
  bf16: 'bf16-mixed',
  32: '32-true',
  64: '64-true',
};

/** What the option `precision` takes. */
export type PrecisionOption = PrecisionName | 16 | 32 | 64 | '16' | '32' | '64' | 'bf16';

/** A new plugin for the option `precision` of `call`. */
export function precisionPluginFor(
  call: string,
  option: PrecisionOption | null | undefined,
): PrecisionPlugin {
  const name = option == null ? '32-true' : (SHORT_NAMES[option] ?? option);
  return PLUGINS[checkChoice(call, 'precision', name, Object.keys(PLUGINS) as PrecisionName[])]();
}
