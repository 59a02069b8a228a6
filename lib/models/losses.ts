// The losses of the heads. None of them reads a tensor's elements on the host.
import { describe } from '../common/values';
import * as F from '../nn/functional';
import { checkIndices, checkShape } from '../nn/functional/checks';
import { scope, type Tensor } from '../tensor';
import type { PretrainedConfig, ProblemType } from './config';

/** The label of a position that counts for nothing. */
export const IGNORED_LABEL = -100;

const widened = (logits: Tensor): Tensor => (logits.elementSize() < 4 ? logits.float() : logits);

function checkClasses(call: string, logits: Tensor, labels: Tensor): void {
  checkShape(call, 'labels', labels, logits.shape.slice(0, -1));
  checkIndices(call, 'labels', labels);
}

/** The cross entropy of `logits` against one class for each of their rows. */
export function classLoss(call: string, logits: Tensor, labels: Tensor): Tensor {
  checkClasses(call, logits, labels);
  return scope(() => F.crossEntropy(widened(logits).flatten(0, -2), labels.flatten().long()));
}

/** The cross entropy of each position against the label of the next. The labels are shifted, as they are smaller. */
export function nextTokenLoss(call: string, logits: Tensor, labels: Tensor): Tensor {
  checkClasses(call, logits, labels);
  return scope(() =>
    classLoss(call, logits, F.pad(labels, [0, 1], 'constant', IGNORED_LABEL).narrow(1, 1, labels.size(1))),
  );
}

function problemOf(call: string, logits: Tensor, labels: Tensor): ProblemType {
  if (logits.size(-1) === 1) return 'regression';
  if (labels.isFloatingPoint() && labels.dim() > 1) return 'multi_label_classification';
  checkIndices(call, 'labels', labels);
  if (labels.numel() === logits.size(0)) return 'single_label_classification';
  throw new RangeError(
    `${call}: 'labels' must hold a class for each of the ${logits.size(0)} samples, received ${describe(labels)}. ` +
      "For several labels a sample, load the model with problemType: 'multi_label_classification'.",
  );
}

/** The loss of a classifier of whole samples. The first labels settle `config.problem_type`, if nothing has. */
export function sampleLoss(call: string, config: PretrainedConfig, logits: Tensor, labels: Tensor): Tensor {
  const problem = (config.problem_type ??= problemOf(call, logits, labels));
  return scope(() => {
    if (problem === 'single_label_classification') return classLoss(call, logits, labels.flatten());
    const scores = widened(logits);
    const targets = (labels.dim() === 1 && scores.size(-1) === 1 ? labels.unsqueeze(1) : labels).to(
      scores.dtype,
    );
    checkShape(call, 'labels', targets, scores.shape);
    return problem === 'regression'
      ? F.mseLoss(scores, targets)
      : F.binaryCrossEntropyWithLogits(scores, targets);
  });
}
