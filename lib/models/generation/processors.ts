// What changes the scores of the next token before it is chosen, in the order that `transformers` applies them.
import * as torch from '../../tensor';
import { checkTensor, scope, type Tensor } from '../../tensor';
import type { LogitsProcessor, Settings } from './options';

type Row = readonly number[];

/** The lengths of the rows in one call, with their prompts. */
export interface Lengths {
  start: number;
  min: number;
  max: number;
}

/** The places in the flattened `scores` of the tokens that `choose` names for each row. */
function placesOf(
  ids: readonly Row[],
  scores: Tensor,
  choose: (row: Row, index: number) => Row,
): Tensor | null {
  const vocabulary = scores.size(1);
  const places = ids.flatMap((row, index) =>
    choose(row, index).flatMap((token) => (token < vocabulary ? index * vocabulary + token : [])),
  );
  return places.length > 0 ? torch.tensor(places, { dtype: 'int64', device: scores.device }) : null;
}

function ban(choose: (row: Row) => Row): LogitsProcessor {
  return (ids, scores) => {
    const places = placesOf(ids, scores, choose);
    return places ? scores.flatten().indexFill(0, places, -Infinity).viewAs(scores) : scores;
  };
}

function force(tokens: Row, atLength: number): LogitsProcessor {
  return (ids, scores) => {
    const places = ids[0].length === atLength && placesOf(ids, scores, () => tokens);
    return places
      ? scores.newFull([scores.numel()], -Infinity).indexFill_(0, places, 0).viewAs(scores)
      : scores;
  };
}

function penalize(penalty: number, padding: Row): LogitsProcessor {
  return (ids, scores) => {
    const places = placesOf(ids, scores, (row, index) => [...new Set(row.slice(padding[index]))]);
    if (!places) return scores;
    const seen = scores.take(places);
    return scores.put(places, torch.where(seen.lt(0), seen.mul(penalty), seen.div(penalty)));
  };
}

/** Whether the last `count` tokens of `row` are those of `other` from `start` on. */
function endsLike(row: Row, count: number, other: Row, start: number): boolean {
  for (let i = 0; i < count; i++) if (row[row.length - count + i] !== other[start + i]) return false;
  return true;
}

/** The tokens that would repeat a run of `size` tokens. */
const repeating = (row: Row, size: number): Row =>
  row.slice(size - 1).filter((_, start) => endsLike(row, size - 1, row, start));

/** The tokens that would complete one of `words`. */
const completing = (row: Row, words: readonly Row[]): Row =>
  words.flatMap((word) => (endsLike(row, word.length - 1, word, 0) ? word.slice(-1) : []));

function keepTopK(count: number): LogitsProcessor {
  return (_, scores) => {
    const least = scores.topk(Math.min(count, scores.size(1)))[0].narrow(1, -1, 1);
    return scores.maskedFill(scores.lt(least), -Infinity);
  };
}

function keepTopP(mass: number, atLeast: number): LogitsProcessor {
  return (_, scores) => {
    const [values, indices] = scores.sort();
    const isDropped = values
      .softmax(1)
      .cumsum(1)
      .le(1 - mass);
    isDropped.set([':', `${-atLeast}:`], false);
    return scores.maskedFill(isDropped.scatter(1, indices, isDropped), -Infinity);
  };
}

function keepMinP(share: number, atLeast: number): LogitsProcessor {
  return (_, scores) => {
    const probabilities = scores.softmax(1);
    const likeliest = probabilities.topk(Math.min(atLeast, scores.size(1)))[0];
    const least = likeliest
      .narrow(1, 0, 1)
      .mul(share)
      .minimum(likeliest.narrow(1, -1, 1));
    return scores.maskedFill(probabilities.lt(least), -Infinity);
  };
}

function constraints(
  settings: Settings,
  { start, min, max }: Lengths,
  padding: Row,
): (LogitsProcessor | false)[] {
  const { repetitionPenalty, noRepeatNgramSize, eosTokenId, forcedBosTokenId, forcedEosTokenId } = settings;
  const { suppressTokens, beginSuppressTokens } = settings;
  const words = settings.badWordsIds.filter((word) => word.length !== 1 || !eosTokenId.includes(word[0]));
  const firstFree = start === 1 && forcedBosTokenId !== null ? 2 : start;
  return [
    repetitionPenalty !== 1 && penalize(repetitionPenalty, padding),
    noRepeatNgramSize > 0 && ban((row) => repeating(row, noRepeatNgramSize)),
    words.length > 0 && ban((row) => completing(row, words)),
    min > start && ban((row) => (row.length < min ? eosTokenId : [])),
    forcedBosTokenId !== null && force([forcedBosTokenId], 1),
    forcedEosTokenId.length > 0 && force(forcedEosTokenId, max - 1),
    suppressTokens.length > 0 && ban(() => suppressTokens),
    beginSuppressTokens.length > 0 && ban((row) => (row.length === firstFree ? beginSuppressTokens : [])),
  ];
}

function warpers({
  temperature,
  topK,
  topP,
  minP,
  numBeams,
  eosTokenId,
}: Settings): (LogitsProcessor | false)[] {
  // A beam must be left with a token that does not end it.
  const atLeast = numBeams > 1 ? Math.max(2, eosTokenId.length + 1) : 1;
  return [
    temperature !== 1 && ((_, scores) => scores.div(temperature)),
    topK > 0 && keepTopK(Math.max(topK, atLeast)),
    topP < 1 && keepTopP(topP, atLeast),
    minP > 0 && keepMinP(minP, atLeast),
  ];
}

/** All that `settings` ask for, as one processor. `padding` counts the tokens that each row starts with. */
export function processorOf(
  call: string,
  settings: Settings,
  lengths: Lengths,
  padding: Row,
): LogitsProcessor {
  const scoped = (processors: (LogitsProcessor | false)[]): LogitsProcessor[] =>
    processors
      .filter((each) => each !== false)
      .map((each) => (ids, scores) => scope(() => each(ids, scores)));
  const all = [
    ...scoped(constraints(settings, lengths, padding)),
    ...(settings.logitsProcessor ?? []),
    ...scoped(settings.doSample ? warpers(settings) : []),
  ];
  return (ids, scores) => {
    for (const processor of all) {
      scores = processor(ids, scores);
      checkTensor(call, 'the result of a logitsProcessor', scores);
    }
    return scores;
  };
}
