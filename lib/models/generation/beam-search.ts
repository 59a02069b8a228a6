// Beam search. The device ranks the continuations, and the few that matter are kept on the host.
import * as torch from '../../tensor';
import type { Tensor } from '../../tensor';
import type { Search, SearchParts } from './search';

/** The score of a beam that only fills a place. It is finite, so that such beams still have an order. */
const DEAD = -1e9;

interface Beam {
  row: number[];
  /** Its log-probability, which for a finished beam is divided by a power of its length. */
  score: number;
}

/** A beam with one more token. */
interface Candidate extends Beam {
  /** The place of the beam that it continues, among those of its prompt. */
  source: number;
}

const bestFirst = (a: Beam, b: Beam): number => (a.score === b.score ? 0 : b.score - a.score);

/** The beams of one prompt. Scores are rounded to float32 as a device would, so that near ties fall the same way. */
class Beams {
  running: Candidate[];
  finished: Beam[] = [];
  isDone = false;

  constructor(
    prompt: number[],
    private readonly parts: SearchParts,
  ) {
    // All start alike, so only the first may be continued.
    const length = parts.settings.numBeams;
    this.running = Array.from({ length }, (_, source) => ({
      row: prompt,
      score: source > 0 ? DEAD : 0,
      source,
    }));
  }

  /** Takes the best continuations, best first. */
  advance(candidates: Candidate[]): void {
    const { settings, lengths, ends } = this.parts;
    const { numBeams, lengthPenalty, earlyStopping } = settings;
    const normalized = (score: number, length: number): number =>
      Math.fround(score / Math.fround((length - lengths.start) ** lengthPenalty));
    const { length } = candidates[0].row;
    const hasEnded = candidates.map(({ row }) => ends(row));
    this.running = candidates
      .map((beam, rank) => (hasEnded[rank] ? { ...beam, score: Math.fround(beam.score + DEAD) } : beam))
      .sort(bestFirst)
      .slice(0, numBeams);
    if (this.isDone) return;

    const ended = candidates
      .filter((_, rank) => rank < numBeams && hasEnded[rank])
      .map(({ row, score }) => ({ row, score: normalized(score, length) }));
    this.finished = [...this.finished, ...ended].sort(bestFirst).slice(0, numBeams);
    const isFull = this.finished.length === numBeams;
    const hopedLength = earlyStopping === 'never' && lengthPenalty > 0 ? lengths.max : length;
    const canImprove =
      !isFull || normalized(this.running[0].score, hopedLength) > this.finished.at(-1)!.score;
    this.isDone = !canImprove || (isFull && earlyStopping === true) || !hasEnded.includes(false);
  }
}

/** Follows the `numBeams` likeliest rows of each prompt, or with `doSample` draws them. */
export class BeamSearch implements Search {
  readonly #prompts: Beams[];
  #last: number[] | undefined;

  constructor(private readonly parts: SearchParts) {
    const prompts = parts.decoder.rows.filter((_, index) => index % parts.settings.numBeams === 0);
    this.#prompts = prompts.map((prompt) => new Beams(prompt, parts));
  }

  get isDone(): boolean {
    return this.#prompts.every(({ isDone }) => isDone);
  }

  step(): number[] {
    const { decoder, settings, process } = this.parts;
    const rows = this.#prompts.flatMap(({ running }) => running.map(({ row }) => row));
    const scores = process(rows, decoder.next(this.#last).logSoftmax(1));
    const vocabulary = scores.size(1);
    const { totals, places } = torch.scope(() => this.#rank(scores));
    this.#prompts.forEach((beams, index) => {
      const candidates = places[index].map((place, rank) => {
        const source = Math.floor(place / vocabulary);
        return {
          row: [...beams.running[source].row, place % vocabulary],
          score: totals[index][rank],
          source,
        };
      });
      beams.advance(candidates);
    });
    const { numBeams } = settings;
    decoder.reorder(
      this.#prompts.flatMap(({ running }, index) => running.map(({ source }) => index * numBeams + source)),
    );
    return (this.#last = this.#prompts.flatMap(({ running }) => running.map(({ row }) => row.at(-1)!)));
  }

  result(): number[][] {
    const { decoder, settings, lengths } = this.parts;
    const { numBeams, numReturnSequences, padTokenId, eosTokenId } = settings;
    const rows = this.#prompts.flatMap(({ finished }, index) =>
      finished
        .slice(0, numReturnSequences)
        .map(({ row }) => [...decoder.prefixes[index * numBeams], ...row.slice(lengths.start)]),
    );
    const longest = rows.reduce((most, { length }) => Math.max(most, length), 0);
    // `transformers` takes a padding token of 0 for none here, and fills with the stop token.
    const filler = padTokenId || (eosTokenId[0] ?? 0);
    return rows.map((row) => Array.from({ length: longest }, (_, place) => row[place] ?? filler));
  }

  /** For each prompt, the best continuations among its beams: enough that `numBeams` of them have no stop token. */
  #rank(scores: Tensor): { totals: number[][]; places: number[][] } {
    const { numBeams, eosTokenId, doSample, generator } = this.parts.settings;
    const soFar = this.#prompts.flatMap(({ running }) => running.map(({ score }) => [score]));
    const totals = scores
      .add(torch.tensor(soFar, { dtype: 'float32', device: scores.device }))
      .reshape([this.#prompts.length, -1]);
    const count = Math.min(Math.max(2, 1 + eosTokenId.length) * numBeams, totals.size(1));
    const drawn = doSample ? totals.softmax(1).multinomial(count, { generator }) : undefined;
    const [values, indices] = (drawn ? totals.gather(1, drawn) : totals).topk(count);
    return {
      totals: values.tolist<number[][]>(),
      places: (drawn?.gather(1, indices) ?? indices).tolist<number[][]>(),
    };
  }
}
