// ResNet-18. Fields have the names that timm and torchvision use.
import { F, nn, type Tensor } from 'fulmen';

const conv = (from: number, to: number, size: number, stride = 1) =>
  new nn.Conv2d(from, to, size, { stride, padding: size >> 1, bias: false });

class BasicBlock extends nn.Module {
  static override scoped = true;
  conv1;
  bn1;
  conv2;
  bn2;
  downsample;

  /** A block that widens its input also halves its height and width. */
  constructor(from: number, to: number) {
    super();
    this.conv1 = conv(from, to, 3, to / from);
    this.bn1 = new nn.BatchNorm2d(to);
    this.conv2 = conv(to, to, 3);
    this.bn2 = new nn.BatchNorm2d(to);
    this.downsample = to > from ? new nn.Sequential(conv(from, to, 1, 2), new nn.BatchNorm2d(to)) : null;
  }

  override forward(x: Tensor): Tensor {
    const hidden = this.bn1.forward(this.conv1.forward(x)).relu_();
    const update = this.bn2.forward(this.conv2.forward(hidden));
    return update.add_(this.downsample?.forward(x) ?? x).relu_();
  }
}

const stage = (from: number, to: number) => [new BasicBlock(from, to), new BasicBlock(to, to)];

export class ResNet18 extends nn.Module {
  conv1 = conv(3, 64, 7, 2);
  bn1 = new nn.BatchNorm2d(64);
  layer1 = stage(64, 64);
  layer2 = stage(64, 128);
  layer3 = stage(128, 256);
  layer4 = stage(256, 512);
  /** The 512 features, until a head is put here. */
  fc: nn.Layer = new nn.Identity();

  override forward(images: Tensor): Tensor {
    const stem = F.maxPool2d(this.bn1.forward(this.conv1.forward(images)).relu_(), 3, 2, 1);
    const blocks = [...this.layer1, ...this.layer2, ...this.layer3, ...this.layer4];
    return this.fc.forward(blocks.reduce((x, block) => block.forward(x), stem).mean([2, 3]));
  }
}
