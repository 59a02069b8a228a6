// `torch.backends`, and the precision of float32 products. These switches hold for the whole process, and
// can be set with or without a GPU.
import { checkChoice } from '../common/arguments';
import { describe } from '../common/values';
import { native } from './native';

type Accessors = readonly [get: () => boolean, set: (on: boolean) => void];

/** An object whose properties are libtorch's switches. It is sealed, so a misspelt name is an error. */
function switches<Name extends string>(path: string, table: Record<Name, Accessors>): Record<Name, boolean> {
  const result = {};
  for (const [name, [get, write]] of Object.entries<Accessors>(table)) {
    const set = (on: unknown) => {
      if (typeof on !== 'boolean')
        throw new TypeError(`${path}.${name}: expected a boolean, received ${describe(on)}.`);
      write(on);
    };
    Object.defineProperty(result, name, { get, set, enumerable: true });
  }
  return Object.seal(result) as Record<Name, boolean>;
}

/** How convolutions and recurrent layers use cuDNN. */
export interface CudnnSwitches {
  enabled: boolean;
  /** Whether to time the algorithms for each new shape, and keep the fastest. */
  benchmark: boolean;
  /** Whether to use only algorithms that repeat their results. */
  deterministic: boolean;
  /** Whether float32 may be computed as TensorFloat-32. It is on at the start. */
  allowTf32: boolean;
}

const cudnn: CudnnSwitches = switches('torch.backends.cudnn', {
  enabled: [native.cudnnEnabled, native.setCudnnEnabled],
  benchmark: [native.cudnnBenchmark, native.setCudnnBenchmark],
  deterministic: [native.cudnnDeterministic, native.setCudnnDeterministic],
  allowTf32: [native.cudnnAllowTf32, native.setCudnnAllowTf32],
});

const matmul = switches('torch.backends.cuda.matmul', {
  allowTf32: [native.matmulAllowTf32, native.setMatmulAllowTf32],
});

/** The switches of cuDNN, and of matrix products on CUDA. */
export const backends = Object.freeze({ cudnn, cuda: Object.freeze({ matmul }) });

/** In the order of libtorch's codes. */
const precisions = ['highest', 'high', 'medium'] as const;

/** `'high'` lets float32 products use TensorFloat-32 inside, and `'medium'` bfloat16. */
export type MatmulPrecision = (typeof precisions)[number];

/** The precision of float32 matrix products. */
export function getFloat32MatmulPrecision(): MatmulPrecision {
  return precisions[native.float32MatmulPrecision()];
}

/** Trades the precision of float32 matrix products for speed, on hardware that can. */
export function setFloat32MatmulPrecision(precision: MatmulPrecision): void {
  native.setFloat32MatmulPrecision(
    checkChoice('torch.setFloat32MatmulPrecision', 'precision', precision, precisions),
  );
}
