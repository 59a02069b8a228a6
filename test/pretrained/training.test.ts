import { DataLoader, TensorDataset, torch, type Tensor, type TrainerOptions } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { writeProgram, type ProgramCase } from '../support/programs';
import { reference } from '../support/reference';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { baseNetwork, TunedModel } from './tuned-model';

const scratch = useScratch();

/** Each writes a base model, and gives its path and four samples. */
const bases: Record<string, () => Promise<[string, Tensor]>> = {
  async 'pretrained weights'() {
    await torch.saveSafetensors(baseNetwork().stateDict(), scratch('base', 'model.safetensors'));
    return [scratch('base'), torch.randn([4, 4])];
  },
  'an exported program'() {
    const { tied } = reference<Record<string, ProgramCase>>('exports');
    return Promise.resolve([writeProgram(scratch('base.pt2'), tied), torch.randint(7, [4, 5])]);
  },
};

/** Three steps on all of `samples`, and the model of the checkpoint that they end in. */
async function tune(
  base: string,
  samples: Tensor,
  options: TrainerOptions & { devices: number },
): Promise<TunedModel> {
  torch.manualSeed(0);
  const model = new TunedModel({ base });
  await model.configureModel();
  const trainer = quietTrainer({ maxEpochs: 3, ...options });
  await trainer.fit(model, new DataLoader(new TensorDataset(samples), { batchSize: 4 / options.devices }));
  await trainer.saveCheckpoint(scratch('tuned.ckpt'));
  return TunedModel.loadFromCheckpoint(scratch('tuned.ckpt'));
}

describe.each(Object.keys(bases))('adapters over %s', (kind) => {
  test('are all that training changes, and are checkpointed', async () => {
    const [base, samples] = await bases[kind]();
    const tuned = await tune(base, samples, { devices: 1 });
    torch.manualSeed(0);
    const untouched = new TunedModel({ base });
    await untouched.configureModel();
    const changed = tuned
      .namedParameters()
      .filter(([name, value]) => !value.equal(untouched.getParameter(name)));
    const adapters = untouched.namedParameters().filter(([name]) => name.includes('lora_'));
    expect(changed.map(([name]) => name)).toEqual(adapters.map(([name]) => name));
  });

  test.each(['ddp_spawn', 'fsdp'])('learn the same on two ranks of %s', async (strategy) => {
    const [base, samples] = await bases[kind]();
    const alone = await tune(base, samples, { devices: 1 });
    assertClose((await tune(base, samples, { strategy, devices: 2 })).stateDict(), alone.stateDict());
  });
});
