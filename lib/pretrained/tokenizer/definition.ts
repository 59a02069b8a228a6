// The JSON of `tokenizer.json` and `tokenizer_config.json`, as far as Fulmen reads it.
import { describe } from '../../common/values';
import { FileFormatError } from '../../serialization';

/** A stage of the pipeline, whose other fields depend on its type. */
export interface Stage {
  type: string;
}

/** A token that is found in the text whole, before the model sees what lies around it. */
export interface AddedToken {
  id: number;
  content: string;
  special?: boolean;
  /** Whether it is looked for in the normalised text. By default, unless it is special. */
  normalized?: boolean;
  /** Whether it matches only between the edges of words. */
  single_word?: boolean;
  /** Whether it takes in the white space on its left. */
  lstrip?: boolean;
  rstrip?: boolean;
}

/** The vocabulary, and how a word is cut into it. Old files leave `type` out. */
export interface ModelDefinition {
  type?: string;
  vocab: Record<string, number> | [token: string, score: number][];
  merges?: unknown[];
  unk_token?: string | null;
  unk_id?: number | null;
  continuing_subword_prefix?: string | null;
  end_of_word_suffix?: string | null;
  max_input_chars_per_word?: number;
  fuse_unk?: boolean;
  byte_fallback?: boolean;
  ignore_merges?: boolean;
}

/** A `tokenizer.json`. */
export interface Definition {
  added_tokens: AddedToken[];
  normalizer: Stage | null;
  pre_tokenizer: Stage | null;
  model: ModelDefinition;
  post_processor: Stage | null;
  decoder: Stage | null;
  padding?: { direction?: string; pad_token?: string } | null;
}

/** A token as a configuration names it. */
export type TokenEntry = string | Omit<AddedToken, 'id'>;

/** The roles of special tokens. */
export const ROLES = ['bos', 'eos', 'unk', 'sep', 'pad', 'cls', 'mask'] as const;

/** A `tokenizer_config.json`. */
export interface Config extends Partial<Record<`${(typeof ROLES)[number]}_token`, TokenEntry | null>> {
  tokenizer_class?: string | null;
  added_tokens_decoder?: Record<string, Omit<AddedToken, 'id'>>;
  additional_special_tokens?: TokenEntry[] | null;
  extra_special_tokens?: TokenEntry[] | Record<string, TokenEntry> | null;
  model_max_length?: number | null;
  max_len?: number | null;
  model_input_names?: string[];
  padding_side?: string;
  truncation_side?: string;
  chat_template?: string | { name: string; template: string }[] | null;
  clean_up_tokenization_spaces?: boolean;
  add_prefix_space?: boolean | null;
  do_lower_case?: boolean;
  strip_accents?: boolean | null;
  tokenize_chinese_chars?: boolean;
  legacy?: boolean | null;
}

/** The text of a token that a configuration names. */
export const contentOf = (entry: TokenEntry): string => (typeof entry === 'string' ? entry : entry.content);

/** `token` with the default of each flag that it leaves out. */
export function withFlags(token: AddedToken): Required<AddedToken> {
  const { id, content, single_word = false, lstrip = false, rstrip = false, special = false } = token;
  return { id, content, single_word, lstrip, rstrip, normalized: token.normalized ?? !special, special };
}

/** `stage` as a flat list, with each `Sequence` replaced by its members. */
export function stagesOf(stage: Stage | null | undefined): Stage[] {
  if (!stage) return [];
  if (stage.type !== 'Sequence') return [stage];
  const { normalizers, pretokenizers, processors } = stage as unknown as Partial<Record<string, Stage[]>>;
  return (normalizers ?? pretokenizers ?? processors ?? []).flatMap(stagesOf);
}

/** What each type of a kind of stage becomes. */
export type Builders<T> = Record<string, (stage: never) => T>;

/** Builds each of the stages in `stage`. A type that `builders` lacks is refused by name. */
export function buildStages<T>(kind: string, stage: Stage | null, builders: Builders<T>): T[] {
  return stagesOf(stage).map((each) => {
    if (Object.hasOwn(builders, each.type)) return builders[each.type](each as never);
    throw new FileFormatError(`Tokenizer: the ${kind} ${describe(each.type)} is not supported.`);
  });
}
