// The post-processors of `tokenizer.json`: where a model's own tokens go around one text or two.
import { describe } from '../../common/values';
import { FileFormatError } from '../../serialization';
import { buildStages, type Builders, type Stage } from './definition';
import type { ByteLevel } from './pre-tokenizers';

/** A token of the model's own, or the place of the first or second text. */
export type Slot = { typeId: number } & ({ id: number } | { sequence: 0 | 1 });

/** How texts are laid out. */
export interface Template {
  single: Slot[];
  pair: Slot[];
  /** Set where the offsets of a token leave out its spaces. */
  trimming?: { keepsFirstSpace: boolean };
}

type Framing = Record<'cls' | 'sep', [token: string, id: number]>;

type Item = Partial<Record<'SpecialToken' | 'Sequence', { id: string; type_id: number }>>;

interface TemplateProcessing {
  single: Item[];
  pair: Item[];
  special_tokens: Record<string, { ids: number[] }>;
}

const text = (sequence: 0 | 1, typeId = 0): Slot => ({ sequence, typeId });
const token = ([, id]: [string, number], typeId = 0): Slot => ({ id, typeId });

const trimmingOf = ({ trim_offsets = true, add_prefix_space = true }: ByteLevel): Partial<Template> =>
  trim_offsets ? { trimming: { keepsFirstSpace: add_prefix_space } } : {};

const builders: Builders<Partial<Template>> = {
  ByteLevel: trimmingOf,
  BertProcessing({ cls, sep }: Framing) {
    const single = [token(cls), text(0), token(sep)];
    return { single, pair: [...single, text(1, 1), token(sep, 1)] };
  },
  RobertaProcessing({ cls, sep, ...settings }: Framing & ByteLevel) {
    const single = [token(cls), text(0), token(sep)];
    return { single, pair: [...single, token(sep), text(1), token(sep)], ...trimmingOf(settings) };
  },
  TemplateProcessing({ single, pair, special_tokens }: TemplateProcessing) {
    const idsOf = (name: string): number[] => {
      if (Object.hasOwn(special_tokens, name)) return special_tokens[name].ids;
      throw new FileFormatError(`Tokenizer: the post-processor has no ids for its token ${describe(name)}.`);
    };
    const slotsOf = ({ SpecialToken: own, Sequence: given }: Item): Slot[] =>
      own
        ? idsOf(own.id).map((id) => ({ id, typeId: own.type_id }))
        : [text(given!.id === 'A' ? 0 : 1, given!.type_id)];
    if (single.some((item) => item.Sequence?.id === 'B'))
      throw new FileFormatError("Tokenizer: the post-processor's template for one text has a second text.");
    return { single: single.flatMap(slotsOf), pair: pair.flatMap(slotsOf) };
  },
};

/** The template that `stage` describes. */
export function templateOf(stage: Stage | null): Template {
  const plain: Template = { single: [text(0)], pair: [text(0), text(1, 1)] };
  return buildStages('post-processor', stage, builders).reduce<Template>(
    (template, part) => ({ ...template, ...part }),
    plain,
  );
}
