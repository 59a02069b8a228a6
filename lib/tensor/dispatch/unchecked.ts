// libtorch's internal kernels leave checking to the operators that call them, and crash on wrong arguments.
// `torch.ops` reaches them only on request. `npm run fuzz` finds them.
import { runSynchronously } from '../synchronous';

const kinds = [
  // Derivatives that trust what the forward pass saved.
  /(pool|pad|norm|conv|embedding|dist|ctc_loss|softmax|upsample|grid_sampler|loss|unfold|segment|attention|gelu).*_backward/,
  // One back end's kernels, and those for quantised, nested and sparse tensors.
  /mkldnn|fbgemm|nnpack|^_thnn_|^quantized_|_quant_|_qparams|_obs_|^_nested_|^_convert_indices_|^_sparse_/,
  // The inner halves of public operators.
  /^_(batch_norm_.*|cholesky_solve_helper|chunk_cat|cumm(ax|in)_helper|fft_.*|foreach_copy|pdist_forward|stack)$/,
  /^_(remove_batch_dim|reshape_alias.*|saturate_weight_to_fp16|transform_bias_rescale_qkv|unsafe_masked_index.*)$/,
];

let allowed = false;

/** Lets the synchronous `body` call internal kernels through `torch.ops`. A wrong argument can then end the process. */
export function unchecked<T>(body: () => T): T {
  const previous = allowed;
  allowed = true;
  try {
    return runSynchronously('torch.ops.unchecked', body);
  } finally {
    allowed = previous;
  }
}

/** `call`, made to refuse outside {@link unchecked} if the operator `name` is such a kernel. */
export function guard<F extends (...args: unknown[]) => unknown>(name: string, call: F): F {
  if (!kinds.some((kind) => kind.test(name))) return call;
  const guarded = (...args: unknown[]): unknown => {
    if (allowed) return call(...args);
    throw new Error(
      `torch.ops.aten.${name} is an internal kernel that can crash on wrong arguments. Use the public operator, or call it inside torch.ops.unchecked(() => …).`,
    );
  };
  return guarded as F;
}
