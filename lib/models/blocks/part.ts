// The base class of a model's modules, and how their layers start out.
import { snakeCase } from '../../common/names';
import { Conv2d, Embedding, init, Linear, Module } from '../../nn';
import { initOrDefer } from '../../nn/deferred-init';
import { keyOf } from '../../nn/members';
import { TransposedLinear } from '../../pretrained';
import { scope } from '../../tensor';

/** A module whose camelCase fields are snake_case in a state dict. A field that starts with a capital stays as it is. */
export class ModelPart extends Module {
  /** @internal */
  override [keyOf](field: string): string {
    return /^[A-Z]/.test(field) ? field : snakeCase(field);
  }
}

/** Draws the weights of the linear, convolutional and embedding layers of `module` from N(0, std²). Biases are 0. */
export function initNormal<M extends Module>(module: M, std: number): M {
  for (const layer of module.modules()) {
    if (layer instanceof Embedding) {
      const { weight, paddingIdx } = layer;
      initOrDefer(weight, () => {
        init.normal_(weight, 0, std);
        if (paddingIdx !== null) scope(() => void init.zeros_(weight.detach().select(0, paddingIdx)));
      });
    } else if (layer instanceof Linear || layer instanceof TransposedLinear || layer instanceof Conv2d) {
      init.normal_(layer.weight, 0, std);
      if (layer.bias) init.zeros_(layer.bias);
    }
  }
  return module;
}

/** The layer that turns hidden states into logits over the tokens of `embedding`, with its weight if `isTied`. */
export function languageHead(embedding: Embedding, isTied: boolean, std: number): Linear {
  const { embeddingDim, numEmbeddings, weight } = embedding;
  if (!isTied) return initNormal(new Linear(embeddingDim, numEmbeddings, false), std);
  return Object.assign(new Linear(embeddingDim, numEmbeddings, { bias: false, device: 'meta' }), { weight });
}
