import { deserialize, nn, serialize, torch } from 'fulmen';
import { startCounting } from '../cuda-simulator';

const make = (): nn.LSTM => new nn.LSTM(3, 5, { numLayers: 2 });

/** Weights that are not in one block cost a copy each, at every call. */
function copiesPerCall(lstm: nn.LSTM): number {
  const { device, dtype } = lstm.parameters()[0];
  const input = torch.zeros([4, 2, 3], { device, dtype });
  const counted = startCounting();
  lstm.forward(input);
  return counted().copiesOnDevice;
}

test('weights that were assigned one by one are copied at every call', () => {
  const lstm = make().to('cuda');
  for (const weight of lstm.parameters()) weight.data = weight.detach().clone();
  expect(copiesPerCall(lstm)).toBe(8);
});

test.each<[string, () => nn.LSTM | Promise<nn.LSTM>]>([
  ['a move', () => make().to('cuda')],
  ['a move to another GPU', () => make().to('cuda:0').to('cuda:1')],
  ['a move of its parent', () => new nn.ModuleList([make()]).to('cuda').get(0)],
  ['a cast to float16', () => make().to('cuda').half()],
  ['a cast to bfloat16', () => make().to('cuda').to('bfloat16')],
  ['being built there', () => new nn.LSTM(3, 5, { numLayers: 2, device: 'cuda' })],
  ['a deep copy', () => nn.deepCopy(make().to('cuda'))],
  ['a trip', async () => deserialize<nn.LSTM>(await serialize(make()), { mapLocation: 'cuda:0' })],
])('a recurrent layer has its weights in one block after %s', async (_, build) => {
  expect(copiesPerCall(await build())).toBe(0);
});

test('a move that changes nothing leaves the weights where they are', () => {
  const lstm = make().to('cuda');
  const counted = startCounting();
  lstm.to('cuda');
  expect(counted().copiesOnDevice).toBe(0);
});
