// `fulmen inspect`: prints what a checkpoint holds. It needs no model, and runs no code from the file.
import { createRequire } from 'node:module';
import { Command } from 'commander';
import { statFile } from '../../storage';
import type * as Report from '../checkpoint-report';
import { UsageError } from '../exit';

async function action(file: string, { json }: { json?: boolean }): Promise<void> {
  if (!(await statFile(file))) throw new UsageError(`fulmen inspect: there is no file '${file}'.`);
  const { formatReport, reportOn } = createRequire(__filename)('../checkpoint-report') as typeof Report;
  const report = await reportOn(file);
  console.log(json ? JSON.stringify(report, null, 2) : formatReport(report));
}

/** The `inspect` command. */
export function inspectCommand(): Command {
  return new Command('inspect')
    .description("show what a checkpoint holds, Fulmen's or Lightning's")
    .argument('<checkpoint>', 'a checkpoint, or a file of weights from torch.save')
    .option('--json', 'print it as JSON')
    .action(action);
}
