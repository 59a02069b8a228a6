#!/usr/bin/env node
// The `fulmen` command. It must start where libtorch is missing, so a command that needs tensors
// imports them when it runs.
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { Command } from 'commander';
import { packageRoot } from '../runtime';
import { doctorCommand } from './commands/doctor';
import { inspectCommand } from './commands/inspect';
import { runCommands } from './commands/run';
import { setupCommand } from './commands/setup';
import { EXIT_STATUS_HELP, exitAfter } from './exit';

const { version, description } = JSON.parse(readFileSync(path.join(packageRoot, 'package.json'), 'utf8')) as {
  version: string;
  description: string;
};

const program = new Command('fulmen')
  .description(description)
  .version(version)
  .enablePositionalOptions()
  .exitOverride()
  .addHelpText('afterAll', EXIT_STATUS_HELP);

for (const command of [...runCommands(), inspectCommand(), setupCommand(), doctorCommand()]) {
  program.addCommand(command.exitOverride());
}

exitAfter(program.parseAsync());
