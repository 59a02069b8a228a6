#!/usr/bin/env node
// The `fulmen` command. It must start where libtorch is missing, so a command that needs tensors
// imports them when it runs.
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { Command } from 'commander';
import { packageRoot, SetupError } from '../runtime';
import { doctorCommand } from './commands/doctor';
import { setupCommand } from './commands/setup';

const { version, description } = JSON.parse(readFileSync(path.join(packageRoot, 'package.json'), 'utf8')) as {
  version: string;
  description: string;
};

new Command('fulmen')
  .description(description)
  .version(version)
  .addCommand(setupCommand())
  .addCommand(doctorCommand())
  .parseAsync()
  .catch((error: unknown) => {
    console.error(error instanceof SetupError ? error.message : error);
    process.exitCode = 1;
  });
