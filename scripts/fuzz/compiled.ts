// Makes the calls of the operators and functions in compiled steps, until they are replayed. A result must be that
// of the same calls in eager steps.
import { torch } from 'fulmen';
import { StepCompiler } from '#lib/capture/index';
import { flatten } from '#lib/common/tree';
import { describe } from '#lib/common/values';
import { functions } from './functions';
import { operators } from './operators';
import { drawTwins, Finding, UNREPEATABLE, type Subject } from './subject';

/** One is traced, one is recorded, and one is replayed. */
const STEPS = 3;
const MAX_COMPARED_ELEMENTS = 1000;

function bitsOf(value: unknown): string {
  if (!(value instanceof torch.Tensor)) return describe(value, 0);
  const isReadable = value.layout === 'strided' && value.numel() <= MAX_COMPARED_ELEMENTS;
  return `${value.dtype}[${value.shape.join()}] ${isReadable ? value.toBytes().join() : ''}`;
}

/** What each step gives, up to the first that fails. */
function outcomeOf(step: () => unknown): string {
  const results: string[] = [];
  torch.manualSeed(0);
  try {
    while (results.length < STEPS) results.push(flatten(step()).leaves.map(bitsOf).join(', '));
  } catch {
    results.push('an error');
  }
  return results.join('; ');
}

function inSteps(subject: Subject): Subject {
  const draw: Subject['draw'] = async (pick) => {
    const [eager, compiled] = await drawTwins(subject, pick);
    const run = (): void => {
      const expected = outcomeOf(eager.run);
      if (expected === 'an error') return;
      const compiler = new StepCompiler('exact');
      if (outcomeOf(() => compiler.run(compiled.run)) !== expected && !UNREPEATABLE.test(subject.name))
        throw new Finding('compiled steps give another result');
    };
    return { text: eager.text, run };
  };
  return { name: subject.name, count: Math.ceil(subject.count / 2), draw };
}

/** The subjects of the targets `functions` and `operators`. */
export function compiled(): Subject[] {
  return [...functions(), ...operators()].map(inSteps);
}
