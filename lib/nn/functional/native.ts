// The functions of `F` that are one of libtorch's operators under another name.
import * as torch from '../../tensor/api';
import * as kernels from '../../tensor/generated/kernels';

/** `input @ weight.T + bias`, from `[*, in]` to `[*, out]`. */
export const linear = kernels.linear;
/** `input1.T @ weight @ input2 + bias` for each output feature; `weight` is `[out, in1, in2]`. */
export const bilinear = torch.bilinear;
/** One matrix product for each group: `offs`, int32, says where the groups of a 2-D operand end. */
export const groupedMm = kernels._groupedMm;

/** Convolves `[N, C, L]` with filters `[out, C / groups, k]`. `padding` may be `'same'` or `'valid'`. */
export const conv1d = torch.conv1d;
/** Convolves `[N, C, H, W]` with filters `[out, C / groups, kH, kW]`. */
export const conv2d = torch.conv2d;
/** Convolves `[N, C, D, H, W]` with filters `[out, C / groups, kD, kH, kW]`. */
export const conv3d = torch.conv3d;
/** The transpose of {@link conv1d}, with filters `[C, out / groups, k]`. */
export const convTranspose1d = torch.convTranspose1d;
/** The transpose of {@link conv2d}, with filters `[C, out / groups, kH, kW]`. */
export const convTranspose2d = torch.convTranspose2d;
/** The transpose of {@link conv3d}, with filters `[C, out / groups, kD, kH, kW]`. */
export const convTranspose3d = torch.convTranspose3d;
/** Convolves a sequence laid out as `[time, batch, channels]`. */
export const convTbc = torch.convTbc;

/** The mean of each window of `[N, C, L]`. */
export const avgPool1d = torch.avgPool1d;
/** The mean of each window of `[N, C, H, W]`. */
export const avgPool2d = kernels.avgPool2d;
/** The mean of each window of `[N, C, D, H, W]`. */
export const avgPool3d = kernels.avgPool3d;
/** Averages `[N, C, L]` over windows chosen to give `outputSize`. */
export const adaptiveAvgPool1d = torch.adaptiveAvgPool1d;

/** `x · Φ(x)`, with Φ the normal distribution function; `{ approximate: 'tanh' }` estimates it. */
export const gelu = kernels.gelu;
/** `max(0, x) + weight · min(0, x)`, with one weight in all or one for each channel. */
export const prelu = torch.prelu;
/** `log(1 / (1 + exp(-x)))`. */
export const logsigmoid = kernels.logSigmoid;
/** `log(1 + exp(beta · x)) / beta`, and `x` itself where `beta · x > threshold`. */
export const softplus = kernels.softplus;
/** Zero where `|x| ≤ lambd`, and `x` elsewhere. */
export const hardshrink = torch.hardshrink;
/** Moves `x` towards zero by `lambd`, and stops at zero. */
export const softshrink = kernels.softshrink;
/** The hyperbolic tangent. */
export const tanh = torch.tanh;
/** `1 / (1 + exp(-x))`. */
export const sigmoid = torch.sigmoid;
/** `relu` in place. */
export const relu_ = torch.relu_;
/** `elu` in place. */
export const elu_ = kernels.elu_;
/** `selu` in place. */
export const selu_ = torch.selu_;
/** `celu` in place. */
export const celu_ = torch.celu_;
/** `leakyRelu` in place. */
export const leakyRelu_ = kernels.leakyRelu_;
/** `rrelu` in place. */
export const rrelu_ = torch.rrelu_;
/** `hardtanh` in place. */
export const hardtanh_ = kernels.hardtanh_;
/** `threshold` in place. */
export const threshold_ = torch.threshold_;

/** Normalises over the last dimensions by their root mean square, then scales by `weight`. */
export const rmsNorm = torch.rmsNorm;

/** Pads the last dimensions: `pad` is `[left, right, top, bottom, …]`, from the last dimension back. */
export const pad = kernels.pad;
/** Rearranges `[*, C · r², H, W]` into `[*, C, H · r, W · r]`. */
export const pixelShuffle = torch.pixelShuffle;
/** Reverses {@link pixelShuffle}. */
export const pixelUnshuffle = torch.pixelUnshuffle;
/** Splits the channels into `groups` and interleaves them. */
export const channelShuffle = torch.channelShuffle;
/** {@link channelShuffle}, always by libtorch's own kernel. */
export const nativeChannelShuffle = torch.nativeChannelShuffle;
/** Turns int64 class indices `[*]` into rows `[*, numClasses]` that hold a single one. */
export const oneHot = kernels.oneHot;

/** The `p`-norm of `x1 - x2 + eps` along the last dimension. */
export const pairwiseDistance = torch.pairwiseDistance;
/** The `p`-norm distance between every two rows of a matrix, as a flat upper triangle. */
export const pdist = torch.pdist;
/** The cosine of the angle between `x1` and `x2` along `dim`. */
export const cosineSimilarity = torch.cosineSimilarity;

/** `softmax(query @ key.T · scale + attnMask) @ value`, by the fastest kernel that fits the inputs. */
export const scaledDotProductAttention = kernels.scaledDotProductAttention;
