// Programs that were written against the first release, commit 2998733, and what each gave there.
import { useScratch } from '../support/scratch';
import * as extensions from './extensions';
import * as ownLoop from './own-loop';
import * as service from './service';

const inScratch = useScratch();

test.each([
  ['own-loop', ownLoop, [1.175835, 0.132061, 0.979167]],
  ['extensions', extensions, [8, 8, 4, 4, 12, 6, 1, 3.041894, 0.481543, 0.267966]],
  ['service', service, [-0.194294, 0.153547, -0.406435, -0.023531]],
])('%s gives what it gave in the first release', async (_, program, released) => {
  expect(await program.main(inScratch())).toEqual(released.map((value): unknown => expect.closeTo(value, 4)));
});
