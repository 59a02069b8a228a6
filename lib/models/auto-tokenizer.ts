// `AutoTokenizer`: the name that `transformers` gives to loading a model's tokenizer.
import { openTokenizer, type Tokenizer, type TokenizerOptions } from '../pretrained/tokenizer/tokenizer';
import type { PathLike } from '../serialization';

/** Loads the tokenizer that goes with a model. */
export abstract class AutoTokenizer {
  /** The tokenizer of a folder or a Hugging Face name. It needs the package `@huggingface/tokenizers`. */
  static fromPretrained(source: PathLike, options: TokenizerOptions = {}): Promise<Tokenizer> {
    return openTokenizer('AutoTokenizer.fromPretrained', source, options);
  }
}
