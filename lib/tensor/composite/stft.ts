// The short-time Fourier transform, with the centring that its inverse `istft` expects.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { checkTensor } from '../check-tensor';
import * as kernels from '../generated/kernels';
import type { Tensor } from '../tensor';

/** Options of {@link stft}. */
export interface StftOptions {
  /** The length of a frame. */
  nFft: number;
  /** The step between frames. Default `nFft / 4`. */
  hopLength?: number | null;
  /** The length of the window. Default `nFft`. */
  winLength?: number | null;
  /** Default rectangular. */
  window?: Tensor | null;
  /** Pads both ends, so that frame `t` is centred on sample `t · hopLength`. Default true. */
  center?: boolean;
  /** Default 'reflect'. */
  padMode?: 'constant' | 'reflect' | 'replicate' | 'circular';
  /** Divides by `√nFft`. Default false. */
  normalized?: boolean;
  /** Leaves out the mirrored half of the frequencies. Default true for real signals. */
  onesided?: boolean | null;
  /** Required for real signals. `false` gives a last dimension of real and imaginary parts. */
  returnComplex?: boolean | null;
  /** Starts each frame with its window; only without `center`. */
  alignToWindow?: boolean | null;
}

/** The arguments of {@link stft} after the signal. */
export type StftArguments = Arguments<
  StftOptions,
  [
    'nFft',
    'hopLength',
    'winLength',
    'window',
    'center',
    'padMode',
    'normalized',
    'onesided',
    'returnComplex',
    'alignToWindow',
  ]
>;

/** The spectrum of each frame of `[B?, L]`, as `[B?, frequencies, frames]`. */
export function stft(input: Tensor, ...args: StftArguments): Tensor {
  checkTensor('torch.stft', 'input', input);
  const options = bindArguments<StftOptions>('torch.stft', args, {
    nFft: required,
    hopLength: null,
    winLength: null,
    window: null,
    center: true,
    padMode: 'reflect',
    normalized: false,
    onesided: null,
    returnComplex: null,
    alignToWindow: null,
  });
  if (options.center && options.alignToWindow !== null)
    throw new TypeError("torch.stft: 'alignToWindow' needs 'center: false'.");
  return kernels.stft(input, options);
}
