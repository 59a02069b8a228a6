// Tries the subjects of one target, and notes each attempt in the journal before it makes it.
import { openSync, writeSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { torch } from 'fulmen';
import { messageOf } from '#lib/common/errors';
import type { Order } from './main';
import { isFinding, picker, type Subject } from './subject';

const { target, seed, rounds, match, from, journal } = JSON.parse(process.argv[2]) as Order;
const descriptor = openSync(journal, 'w');
let attempts = 0;

/** Prints the first finding of each kind. */
async function exercise(subject: Subject, index: number): Promise<void> {
  const { name, count } = subject;
  const pick = picker(name + seed);
  const seen = new Set<string>();
  for (let i = 0; i < count * rounds; i++) {
    const { text, run } = await subject.draw(pick);
    writeSync(descriptor, `${index} ${++attempts} ${name}: ${text}\n`, 0);
    try {
      await run();
    } catch (error) {
      const [message] = messageOf(error).split('\n');
      if (!isFinding(error) || seen.has(message)) continue;
      seen.add(message);
      process.send!(`${name}: ${text}\n    ${message}`);
    }
  }
}

process.removeAllListeners('warning');
torch.setNumThreads(1);
// Each target is a file, which exports a function of its name.
const exported = (await import(`./${target}`)) as Record<string, () => Subject[] | Promise<Subject[]>>;
const subjects = await exported[target]();
for (const [index, subject] of subjects.entries()) {
  if (index < from || !new RegExp(match).test(subject.name)) continue;
  await exercise(subject, index);
  await setImmediate();
}
process.send!(null, () => process.exit());
