// An LSTM language model with tied weights, trained by truncated backpropagation through time.
import { DataLoader, F, LightningModule, nn, optim, seedEverything, torch, type Tensor } from 'fulmen';
import { quietTrainer } from '../support/training';

const SENTENCE = 'the cat sat on the mat. ';
const letters = [...new Set(SENTENCE)];
const encode = (text: string) =>
  torch.tensor(
    [...text].map((letter) => letters.indexOf(letter)),
    { dtype: torch.long },
  );

class LanguageModel extends LightningModule<{ width: number }> {
  override truncatedBpttSteps = 10;
  embedding = new nn.Embedding(letters.length, this.hparams.width);
  lstm = new nn.LSTM({ inputSize: this.hparams.width, hiddenSize: this.hparams.width, batchFirst: true });
  head = new nn.Linear(this.hparams.width, letters.length);

  constructor(hparams: { width: number }) {
    super(hparams);
    this.saveHyperparameters();
    this.head.weight = this.embedding.weight;
  }
  override forward(tokens: Tensor, state?: [Tensor, Tensor]): [Tensor, [Tensor, Tensor]] {
    const [output, next] = this.lstm.forward(this.embedding.forward(tokens), state);
    return [this.head.forward(output), next];
  }
  override trainingStep([tokens, targets]: Tensor[], _batchIdx: number, state?: [Tensor, Tensor]) {
    const [logits, hiddens] = this.forward(tokens, state);
    return { loss: F.crossEntropy(logits.transpose(1, 2), targets), hiddens };
  }
  override configureOptimizers() {
    return new optim.Adam(this.parameters(), 0.02);
  }
}

test('an LSTM learns a sentence whose next letter depends on more than the last few', async () => {
  seedEverything(1);
  const text = encode(SENTENCE.repeat(20));
  const windows = {
    length: 16,
    get: (i: number) => [text.narrow(0, 25 * i, 40), text.narrow(0, 25 * i + 1, 40)],
  };
  const model = new LanguageModel({ width: 24 });
  const trainer = quietTrainer({ maxEpochs: 15, gradientClipVal: 0.5 });
  await trainer.fit(model, new DataLoader(windows, { batchSize: 8 }));

  let written = 'the cat';
  torch.noGrad(() => {
    while (written.length < 2 * SENTENCE.length) {
      const [logits] = model.forward(encode(written).unsqueeze(0));
      written += letters[logits.get(0, -1).argmax().item()];
    }
  });
  expect(written).toBe(SENTENCE.repeat(2));
});
