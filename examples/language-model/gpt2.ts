// GPT-2. Fields have the names that `transformers` uses, so weights go both ways with no renaming.
import { F, loadPretrained, loadPretrainedConfig, nn, torch, TransposedLinear, type Tensor } from 'fulmen';
import { group } from '../support/group';

/** The part of `config.json` that shapes the model. */
export interface Gpt2Config {
  vocab_size: number;
  n_positions: number;
  n_embd: number;
  n_head: number;
  n_layer: number;
  layer_norm_epsilon: number;
  embd_pdrop: number;
  attn_pdrop: number;
  resid_pdrop: number;
}

/** Room for the keys and values of one text, `[layer, 2, 1, head, position, width]`, and how much is filled. */
export interface Cache {
  store: Tensor;
  length: number;
}

class Block extends nn.Module {
  static override scoped = true;
  ln_1;
  attn;
  ln_2;
  mlp;

  constructor(readonly config: Gpt2Config) {
    super();
    const { n_embd: width, layer_norm_epsilon: eps } = config;
    const linear = (from: number, to: number) => new TransposedLinear(from * width, to * width);
    this.ln_1 = new nn.LayerNorm(width, { eps });
    this.attn = group({ c_attn: linear(1, 3), c_proj: linear(1, 1) });
    this.ln_2 = new nn.LayerNorm(width, { eps });
    this.mlp = group({ c_fc: linear(1, 4), c_proj: linear(4, 1) });
  }

  /** `store` is this layer's part of a cache, in which `past` positions come before those of `x`. */
  override forward(x: Tensor, store?: Tensor, past = 0): Tensor {
    const drop = (update: Tensor) => F.dropout(update, this.config.resid_pdrop, this.training);
    x = x.add(drop(this.attend(this.ln_1.forward(x), store, past)));
    const hidden = F.gelu(this.mlp.c_fc.forward(this.ln_2.forward(x)), { approximate: 'tanh' });
    return x.add(drop(this.mlp.c_proj.forward(hidden)));
  }

  private attend(x: Tensor, store: Tensor | undefined, past: number): Tensor {
    const [batch, length, width] = x.shape;
    const qkv = this.attn.c_attn
      .forward(x)
      .view(batch, length, 3, this.config.n_head, -1)
      .permute(2, 0, 3, 1, 4);
    const fresh = qkv.get('1:');
    store?.narrow(3, past, length).copy_(fresh);
    const [keys, values] = (store?.narrow(3, 0, past + length) ?? fresh).unbind(0);
    const attended = F.scaledDotProductAttention(qkv.get(0), keys, values, {
      attnMask:
        past > 0 ? torch.ones([length, past + length], { dtype: 'bool', device: x.device }).tril(past) : null,
      isCausal: past === 0,
      dropoutP: this.training ? this.config.attn_pdrop : 0,
    });
    return this.attn.c_proj.forward(attended.transpose(1, 2).reshape(batch, length, width));
  }
}

export class Gpt2 extends nn.Module {
  transformer;
  lm_head;

  constructor(readonly config: Gpt2Config) {
    super();
    this.transformer = group({
      wte: new nn.Embedding(config.vocab_size, config.n_embd),
      wpe: new nn.Embedding(config.n_positions, config.n_embd),
      h: Array.from({ length: config.n_layer }, () => new Block(config)),
      ln_f: new nn.LayerNorm(config.n_embd, { eps: config.layer_norm_epsilon }),
    });
    this.lm_head = new nn.Linear(config.n_embd, config.vocab_size, { bias: false, device: 'meta' });
    this.lm_head.weight = this.transformer.wte.weight;
  }

  /** The model of a folder or a Hugging Face name. */
  static async fromPretrained(source: string): Promise<Gpt2> {
    const model = new Gpt2(await loadPretrainedConfig<Gpt2Config>(source));
    // Older files also hold each layer's causal mask, and some leave `transformer.` out.
    const keyMap = (key: string) =>
      /\.attn\.(masked_)?bias$/.test(key)
        ? null
        : key.replace(/^(?!transformer\.|lm_head\.)/, 'transformer.');
    await loadPretrained(model, source, { keyMap });
    return model;
  }

  /** The logits of the next token at each position of `ids`, or with a cache, at the last. */
  override forward(ids: Tensor, cache?: Cache): Tensor {
    const { wte, wpe, h, ln_f } = this.transformer;
    const past = cache?.length ?? 0;
    const positions = torch.arange(past, past + ids.size(1), { device: ids.device });
    let x = F.dropout(wte.forward(ids).add(wpe.forward(positions)), this.config.embd_pdrop, this.training);
    for (const [layer, block] of h.entries()) x = block.forward(x, cache?.store.get(layer), past);
    if (cache) cache.length += ids.size(1);
    return this.lm_head.forward(ln_f.forward(cache ? x.get(':', -1) : x));
  }

  /** Yields `count` tokens that follow `prompt`, each drawn from the `topK` likeliest, in constant memory. */
  *generate(prompt: readonly number[], count: number, topK = 40): Generator<number> {
    const { n_layer, n_head, n_embd, n_positions } = this.config;
    const { device, dtype } = this.transformer.wte.weight;
    const store = torch.empty([n_layer, 2, 1, n_head, n_positions, n_embd / n_head], { device, dtype });
    const cache = { store, length: 0 };
    let context = prompt.slice(-n_positions);
    const next = () => {
      const ids = torch.tensor([context.slice(cache.length)], { dtype: 'int64', device });
      const [logits, tokens] = this.forward(ids, cache).get(0).topk(Math.min(topK, this.config.vocab_size));
      return tokens.get(logits.softmax(0).multinomial(1)).item();
    };
    try {
      for (let i = 0; i < count; i++) {
        // Positions are absolute, so a full cache cannot slide: it starts again from the later half.
        if (context.length > n_positions) [context, cache.length] = [context.slice(n_positions >> 1), 0];
        const token = torch.noGrad(() => torch.scope(next));
        context.push(token);
        yield token;
      }
    } finally {
      store.dispose();
    }
  }
}
