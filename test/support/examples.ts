// Runs an example as its command, in the background.
import path from 'node:path';
import { pathToFileURL } from 'node:url';
import { start } from './ranks';

type Variables = Record<string, string | number>;

/** Starts `examples/<name>/main.ts`, as {@link startProgram} does. */
export function startExample(name: string, args: string[], variables: Variables = {}) {
  return startProgram(path.join(__dirname, '..', '..', 'examples', name, 'main.ts'), args, variables);
}

/** Starts a TypeScript program. `printed` waits for its output to match, and fails if it ends first. */
export function startProgram(main: string, args: string[], variables: Variables = {}) {
  const tsx = pathToFileURL(require.resolve('tsx')).href;
  const { child, ending } = start([process.execPath, '--import', tsx, main, ...args], variables);
  let output = '';
  child.stdout!.on('data', (chunk) => (output += String(chunk)));
  const printed = (pattern: RegExp) =>
    new Promise<RegExpExecArray>((resolve, reject) => {
      const look = (): void => void (pattern.test(output) && resolve(pattern.exec(output)!));
      child.stdout!.on('data', look);
      look();
      void ending.then(({ stderr }) => reject(new Error(`It never printed ${pattern}:\n${stderr}`)));
    });
  return { child, ending, printed };
}
