// Values computed by Python, for the `*.parity.test.ts` files: recorded ones under `npm test`, and
// computed afresh under `npm run test:interop`.
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { torch, type DType } from 'fulmen';
import { referenceFolder, runPython } from './python';

interface Encoded {
  $tensor?: string;
  $float?: string;
  dtype: DType;
  shape: number[];
}

function revive(_key: string, value: Encoded | null): unknown {
  if (value?.$float !== undefined) return Number(value.$float);
  if (value?.$tensor === undefined) return value;
  return torch.fromBytes(Buffer.from(value.$tensor, 'base64'), value.dtype, value.shape);
}

/** What `test/reference/<topic>.py` passes to `emit`, with its tensors rebuilt bit for bit. */
export function reference<T>(topic: string): T {
  const json =
    'LIVE_REFERENCE' in globalThis
      ? runPython(path.join(referenceFolder, `${topic}.py`))
      : readFileSync(path.join(referenceFolder, 'recorded', `${topic}.json`), 'utf8');
  return JSON.parse(json, revive) as T;
}
