// Which of libtorch's operators appear where. What is left out stays reachable through `torch.ops.aten`.

/** One entry of `native_functions.yaml`. */
export interface Declaration {
  name: string;
  overload: string;
  /** The Python module that exposes it, if not `torch` itself. */
  module: string | undefined;
  isFunction: boolean;
  isMethod: boolean;
}

const anyOf = (...patterns: string[]): RegExp => new RegExp(`^(${patterns.join('|')})$`);

/** Operators with no place in the typed API, by reason. */
const excluded = {
  'derivatives, which autograd calls': anyOf('.*_backward(_.*)?'),
  'sparse, nested and quantised tensors': anyOf(
    '.*sparse.*',
    '(ccol_|col_|crow_|row_)?indices(_copy)?',
    'values(_copy)?',
    'coalesce',
    'is_coalesced',
    'dense_dim',
    'native_norm',
    'h?smm',
    'hspmm',
    'sspaddmm',
    'to_padded_tensor',
    'q_.*',
    'qscheme',
    'quantized?_.*',
    'dequantize',
    'empty_quantized',
    'int_repr',
    'choose_qparams_optimized',
    'fused_moving_avg_obs_fake_quant',
    '.*_cachemask',
  ),
  "one back end's kernels": anyOf(
    '.*(cudnn|miopen|mkldnn|fbgemm|mps_|_mps|_overrideable).*',
    'record_stream',
  ),
  'tracing and functionalisation': anyOf(
    'sym_.*',
    'lift.*',
    'normal_functional',
    'copy',
    'alias',
    'slice_inverse',
  ),
  'files and raw storage': anyOf('from_file', 'save'),
};

/** Spelt differently in Python, or written by hand in `lib/tensor`. */
const handwritten = {
  functions: anyOf(
    'full',
    'split',
    'size',
    'stride',
    'slice',
    'index',
    'nonzero_numpy',
    'unique_dim(_consecutive)?',
  ),
  methods: anyOf(
    'to',
    'item',
    'data',
    'set_data',
    'size',
    'stride',
    'dim',
    'numel',
    'storage_offset',
    'is_contiguous',
    'is_leaf',
    'output_nr',
    'retains_grad',
    'requires_grad_',
    'is_floating_point',
    'is_complex',
    'numpy_T',
    'matrix_H',
    'mT',
    'mH',
    'slice',
    'index',
    'nonzero_numpy',
  ),
};

/** Operators that Python wraps, as `lib/tensor/composite` does here. They are among the kernels. */
const wrapped = anyOf(
  'atleast_[123]d',
  'block_diag',
  'broadcast_tensors',
  'cartesian_prod',
  'cdist',
  'chain_matmul',
  'einsum',
  'meshgrid',
  'nonzero(_numpy)?',
  'norm',
  'stft',
  'tensordot',
  'unique_consecutive',
);

/** Private operators that Fulmen's own layers are built on. */
const privateKernels = anyOf(
  '_foreach_.*',
  '_fused_(adam|adamw|sgd|adagrad)_',
  '_amp_.*_',
  '_(pack_padded|pad_packed)_sequence',
  '_unique2',
  '_lu_with_info',
  '_upsample_.*',
  '_weight_norm',
  '_(standard_gamma|sample_dirichlet|dirichlet_grad)',
  '_grouped_mm',
  'unique_dim(_consecutive)?',
  'slice',
  'alias',
);

function isExcluded({ name }: Declaration): boolean {
  return Object.values(excluded).some((pattern) => pattern.test(name));
}

function isPublic(declaration: Declaration): boolean {
  return !declaration.name.startsWith('_') && !isExcluded(declaration) && !wrapped.test(declaration.name);
}

/** A generated file of functions. */
export interface Namespace {
  file: string;
  /** What errors put before a function's name. */
  path: string;
  /** What the operators' names start with. */
  prefix: string;
  includes(declaration: Declaration): boolean;
}

export const namespaces: Namespace[] = [
  {
    file: 'torch',
    path: 'torch.',
    prefix: '',
    includes: (entry) =>
      entry.isFunction && !entry.module && isPublic(entry) && !handwritten.functions.test(entry.name),
  },
  ...['fft', 'linalg', 'special'].map((module) => ({
    file: module,
    path: `torch.${module}.`,
    prefix: `${module}_`,
    includes: (entry: Declaration) =>
      entry.module === module && isPublic(entry) && new RegExp(`^${module}_[^_]`).test(entry.name),
  })),
  {
    file: 'kernels',
    path: '',
    prefix: '',
    includes: (entry) =>
      (entry.module === 'nn' && isPublic(entry)) ||
      wrapped.test(entry.name) ||
      (privateKernels.test(entry.name) && !entry.name.includes('_backward')),
  },
];

export function isMethod(declaration: Declaration): boolean {
  return declaration.isMethod && isPublic(declaration) && !handwritten.methods.test(declaration.name);
}
