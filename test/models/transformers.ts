// Runs cases in `transformers`, through test/reference/models.py, and the same cases here.
import path from 'node:path';
import { torch, type Tensor } from 'fulmen';
import type { BaseModelOutput, GenerateOptions, LanguageModel, ModelInputs } from 'fulmen/models';
import type { FromPretrainedOptions, ModelOutput, PreTrainedModel } from 'fulmen/models';
import { mapTensors } from '#lib/tensor/index';
import { gradientsOf } from '../support/programs';
import { referenceFolder, runPython } from '../support/python';
import type { Head } from './tiny';

/** A model to load, and what to do with it. */
export interface Case {
  source: string;
  head: Head;
  options?: FromPretrainedOptions;
  inputs: ModelInputs;
  /** Whether dropout is on, which draws from the seed 0. */
  training?: boolean;
  /** Where Python saves the model again, in shards. */
  copy?: string;
  prompts?: { inputIds: Tensor; attentionMask: Tensor };
  generations?: GenerateOptions[];
}

/** A model for Sentence Transformers to load, and texts for it to embed. */
export interface SentenceCase {
  source: string;
  texts: string[];
}

/** A forward and a backward pass. */
export interface Pass {
  output: Partial<ModelOutput & BaseModelOutput>;
  gradients: Record<string, Tensor>;
}

/** What Python found. */
export interface Result extends Pass {
  class: string;
  keys: string[];
  /** The keys that were missing, unexpected or of another shape. */
  unloaded: string[];
  defaults: Record<string, unknown>;
  generated: Tensor[];
  embeddings: Tensor;
}

/** Runs all of `cases` in one process, and gives the function that reads the result at an index. */
export async function runInPython(
  folder: string,
  cases: (Case | SentenceCase)[],
): Promise<(index: number) => Promise<Result>> {
  await torch.save(cases, path.join(folder, 'cases.pt'));
  runPython(path.join(referenceFolder, 'models.py'), folder);
  return (index) => torch.load<Result>(path.join(folder, `${index}.pt`));
}

function abridged(gradient: Tensor): Tensor {
  if (gradient.size(0) > 10_000) return gradient.sum(0);
  return gradient.numel() > 10_000 ? gradient.flatten().get('::31') : gradient;
}

/** The pass that Python makes. */
export function passOf(model: PreTrainedModel, { inputs, training = false }: Case): Pass {
  torch.manualSeed(0);
  model.zeroGrad();
  const output = model.train(training).forward(inputs) as Pass['output'];
  (output.loss ?? output.lastHiddenState!.sin().mean()).backward();
  return { output, gradients: torch.noGrad(() => mapTensors(gradientsOf(model), abridged)) };
}

/** The rows that Python generates. */
export async function generatedBy(
  model: PreTrainedModel,
  { prompts }: Case,
  options: GenerateOptions,
): Promise<number[][]> {
  torch.manualSeed(0);
  return (await (model as LanguageModel).eval().generate(prompts!, options)).tolist<number[][]>();
}
