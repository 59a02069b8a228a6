// From a text to its tokens. `@huggingface/tokenizers` has no offsets, so the stages before the subword model are
// Fulmen's own, and carry each character's origin along.
import { finderOf, type Section } from './added-tokens';
import { AlignedText } from './aligned-text';
import { stagesOf, withFlags, type AddedToken, type Definition } from './definition';
import { library, type Engine } from './library';
import { normalizerOf, type Normalizer } from './normalizers';
import { preTokenizerOf, type ByteLevel, type PreTokenizer } from './pre-tokenizers';
import { subwordsOf, typeOf, type Subword } from './subwords';
import { templateOf, type Slot, type Template } from './template';

/** A token of a text: its range there, and the number of its word. */
export interface Token {
  id: number;
  start: number;
  end: number;
  word: number;
}

/** What byte-level vocabularies spell a space with. */
const SPACE = 'Ġ';

/** The stages of one `tokenizer.json`. */
export class Pipeline {
  /** The ids that `decode` can skip. */
  readonly specialIds: ReadonlySet<number>;
  /** The size of the model's own vocabulary, without the tokens that were added after it. */
  readonly vocabSize: number;
  /** Whether words that are given one by one would run together, for want of a space before each. */
  readonly joinsWords: boolean;
  /** Whether decoding gives the text's own spaces back. */
  readonly keepsSpaces: boolean;
  readonly #engine: Engine;
  readonly #normalize: Normalizer;
  readonly #split: PreTokenizer;
  readonly #subwords: (word: string) => readonly Subword[];
  readonly #findRaw: (text: AlignedText) => Section[];
  readonly #findNormalized: (text: AlignedText) => Section[];
  readonly #template: Template;

  constructor({ added_tokens, normalizer, pre_tokenizer, post_processor, decoder, ...rest }: Definition) {
    const model = { ...rest.model, type: typeOf(rest.model) };
    const { Tokenizer } = library();
    const unused = { normalizer: null, pre_tokenizer: null, post_processor: null };
    this.#engine = new Tokenizer({ added_tokens, model, decoder: decoder ?? null, ...unused }, {});
    this.#normalize = normalizerOf(normalizer);
    this.#split = preTokenizerOf(pre_tokenizer);
    this.#subwords = subwordsOf(model, this.#engine);
    this.#template = templateOf(post_processor);

    const [raw, normalized] = [new Map<string, AddedToken>(), new Map<string, AddedToken>()];
    for (const token of added_tokens) {
      if (!withFlags(token).normalized) raw.set(token.content, token);
      else normalized.set(this.#normalize(new AlignedText(token.content)).text, token);
    }
    this.#findRaw = finderOf(raw);
    this.#findNormalized = finderOf(normalized);

    this.specialIds = new Set(added_tokens.flatMap(({ id, special }) => (special ? id : [])));
    this.vocabSize = Array.isArray(model.vocab) ? model.vocab.length : Object.keys(model.vocab).length;
    this.keepsSpaces = model.type === 'BPE';
    this.joinsWords = stagesOf(pre_tokenizer).some(
      (stage: ByteLevel) => stage.type === 'ByteLevel' && !stage.add_prefix_space,
    );
  }

  /** One more than the highest id. */
  get length(): number {
    return this.#engine.model.vocab.length;
  }

  idOf(token: string): number | undefined {
    return this.#engine.token_to_id(token);
  }

  tokenOf(id: number): string | undefined {
    return this.#engine.id_to_token(id);
  }

  /** The layout of one text or of a pair, with or without the model's own tokens. */
  slots(isPair: boolean, addSpecialTokens: boolean): Slot[] {
    const slots = isPair ? this.#template.pair : this.#template.single;
    return addSpecialTokens ? slots : slots.filter((slot) => 'sequence' in slot);
  }

  /** The tokens of `text`, with none of the model's own. */
  tokenize(text: string): Token[] {
    const tokens: Token[] = [];
    let word = 0;
    const add = (source: AlignedText, { id, start, end }: Subword): void => {
      const token = { id, start: source.startOf(start), end: source.endOf(end - 1), word };
      if (this.#template.trimming) this.#trim(token, source.text.slice(start, end));
      tokens.push(token);
    };
    const sections = this.#findRaw(new AlignedText(text)).flatMap((section) =>
      section.token ? section : this.#findNormalized(this.#normalize(section.text)),
    );
    for (const { text, token } of sections) {
      for (const source of token ? [text] : this.#split(text)) {
        if (token) add(source, { id: token.id, start: 0, end: source.text.length });
        else for (const subword of this.#subwords(source.text)) add(source, subword);
        word++;
      }
    }
    return tokens;
  }

  /** The text of `ids`, which must be in the vocabulary. */
  decode(ids: number[], cleansSpaces: boolean): string {
    return ids.length > 0 ? this.#engine.decode(ids, { clean_up_tokenization_spaces: cleansSpaces }) : '';
  }

  #trim(token: Token, spelling: string): void {
    const spaced = spelling.replaceAll(SPACE, ' ');
    const leading = spaced.length - spaced.trimStart().length;
    const trailing = spaced.length - spaced.trimEnd().length;
    // The space that was put before the text stands for its first character, which must stay in the range.
    const isPrefix = leading === 1 && token.start === 0 && this.#template.trimming!.keepsFirstSpace;
    if (!isPrefix) token.start = Math.min(token.start + leading, token.end);
    token.end = Math.max(token.end - trailing, token.start);
  }
}
