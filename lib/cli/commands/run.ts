// `fulmen fit`, `validate`, `test` and `predict`: their arguments. `run/` carries them out.
import { createRequire } from 'node:module';
import { Command, Option } from 'commander';
import type { TrainerFn } from '../../core';
import { readConfig, type Setting } from '../config/read';
import { UsageError } from '../exit';
import type * as Run from '../run/run';

interface Flags {
  config?: string[];
  printConfig?: boolean;
  output?: string;
}

const COMMANDS: Record<TrainerFn, [summary: string, output: string]> = {
  fit: ['train a model', 'write the result as JSON'],
  validate: ['run a model over its validation data', 'write the metrics as JSON'],
  test: ['run a model over its test data', 'write the metrics as JSON'],
  predict: [
    'run a model over its prediction data, and save the outputs',
    "a .pt, .jsonl or .json file (default: predictions.pt in the run's folder)",
  ],
};

const settingsHelp = (fn: TrainerFn): string => `
Settings, which override the configs. Values are YAML, and snake_case works too:
  --trainer.<option> <value>   an option of the Trainer, such as maxEpochs, devices or precision
  --trainer.callbacks+ <class> add a callback; --trainer.callbacks.<option> then sets its options
  --model.<name> <value>       a hyperparameter of the model, spelled as the model spells it
  --data.<name> <value>        a hyperparameter of the data module
  --model, --data <class>      which class to use, if the module exports several
  --optimizer <class>          replaces configureOptimizers, with --optimizer.<option>
  --lr-scheduler <class>       a scheduler for that optimizer, with --lr-scheduler.<option>
  --ckpt-path <file>           the checkpoint to start from, or 'last'
  --seed-everything <n>        the seed, or false for none (default: PL_GLOBAL_SEED, or 0)

Example:
  fulmen ${fn} model.ts --config run.yaml ${fn === 'fit' ? '--trainer.maxEpochs 3 --model.lr 1e-3' : '--ckpt-path last'}`;

/** Sorts what commander does not know into the module's path and the settings. */
function readWords(words: readonly string[]): { module: string; settings: Setting[] } {
  const [operands, settings, rest] = [[] as string[], [] as Setting[], [...words]];
  for (let word; (word = rest.shift()) !== undefined;) {
    const [, name, attached] = /^--([^=]+)(?:=(.*))?$/s.exec(word) ?? ([] as undefined[]);
    if (name === undefined) {
      if (word.startsWith('-')) throw new UsageError(`unknown option '${word}'. See --help.`);
      operands.push(word);
      continue;
    }
    const text = attached ?? (rest[0]?.startsWith('--') ? undefined : rest.shift());
    if (text === undefined) throw new UsageError(`${word} needs a value, as in ${word}=true. See --help.`);
    settings.push({ name, text });
  }
  if (operands.length === 1) return { module: operands[0], settings };
  const received = operands.map((operand) => `'${operand}'`).join(' and ') || 'none';
  throw new UsageError(`expected one module, the file that exports the model, but received ${received}.`);
}

async function action(fn: TrainerFn, words: string[], flags: Flags): Promise<void> {
  try {
    const { module, settings } = readWords(words);
    const config = readConfig(fn, flags.config ?? [], settings);
    const { run } = createRequire(__filename)('../run/run') as typeof Run;
    await run({ fn, module, config, printConfig: flags.printConfig ?? false, output: flags.output });
  } catch (error) {
    if (error instanceof UsageError) error.message = `fulmen ${fn}: ${error.message}`;
    throw error;
  }
}

function runCommand(fn: TrainerFn): Command {
  const [summary, output] = COMMANDS[fn];
  const append = (file: string, files: string[] = []): string[] => [...files, file];
  return new Command(fn)
    .description(summary)
    .usage('<module> [options] [settings]')
    .argument('<module>', 'the TypeScript or JavaScript file that exports the model and any data module')
    .option('-c, --config <file>', 'settings in YAML or JSON; a later file overrides an earlier one', append)
    .option('--print-config', 'print the resolved settings as YAML, and run nothing')
    .addOption(new Option('--print_config').implies({ printConfig: true }).hideHelp())
    .option('-o, --output <file>', output)
    .addHelpText('after', settingsHelp(fn))
    .allowUnknownOption()
    .allowExcessArguments()
    .action((_module: string, flags: Flags, { args }: Command) => action(fn, args, flags));
}

/** One command for each of the Trainer's four methods. */
export function runCommands(): Command[] {
  return (Object.keys(COMMANDS) as TrainerFn[]).map(runCommand);
}
