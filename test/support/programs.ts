// The small programs of test/reference/exports.py, packed into `.pt2` files again.
import { writeFileSync } from 'node:fs';
import type { nn, Tensor } from 'fulmen';
import { zipArchive } from '#lib/serialization/zip-writer';

/** One program, and what its Python module gave. */
export interface ProgramCase {
  /** JSON as text, and all else in base64. */
  records: Record<string, string>;
  training: boolean;
  inputs: unknown[];
  output: unknown;
  gradients: Record<string, Tensor>;
  state: nn.StateDict;
}

/** Writes the archive of `program` to `file`, with its graph's JSON passed through `edit`. */
export function writeProgram(file: string, program: ProgramCase, edit = (json: string) => json): string {
  const records = Object.entries(program.records).map(([name, text]) => ({
    name: `model/${name}`,
    chunks: [
      name.endsWith('.json')
        ? Buffer.from(name.startsWith('models/') ? edit(text) : text)
        : Buffer.from(text, 'base64'),
    ],
  }));
  writeFileSync(file, Buffer.concat([...zipArchive(records)]));
  return file;
}

/** The gradient of each parameter that has one. */
export function gradientsOf(module: nn.Module): Record<string, Tensor> {
  return Object.fromEntries(
    module.namedParameters().flatMap(([name, { grad }]) => (grad ? [[name, grad]] : [])),
  );
}
