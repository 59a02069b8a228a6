import { torch } from 'fulmen';

const { cudnn, cuda } = torch.backends;

test("the switches start at PyTorch's defaults", () => {
  expect({ ...cudnn }).toEqual({ enabled: true, benchmark: false, deterministic: false, allowTf32: true });
  expect(cuda.matmul.allowTf32).toBe(false);
  expect(torch.getFloat32MatmulPrecision()).toBe('highest');
});

test.each(['enabled', 'benchmark', 'deterministic', 'allowTf32'] as const)(
  'cudnn.%s changes alone',
  (name) => {
    const before = { ...cudnn };
    cudnn[name] = !before[name];
    const after = { ...cudnn };
    cudnn[name] = before[name];
    expect(after).toEqual({ ...before, [name]: !before[name] });
  },
);

test('a lower matmul precision allows TF32', () => {
  torch.setFloat32MatmulPrecision('high');
  const seen = [torch.getFloat32MatmulPrecision(), cuda.matmul.allowTf32];
  torch.setFloat32MatmulPrecision('highest');
  expect(seen).toEqual(['high', true]);
});

test('a wrong value or name is refused', () => {
  expect(() => Object.assign(cudnn, { benchmark: 1 })).toThrow('cudnn.benchmark: expected a boolean');
  expect(() => Object.assign(cudnn, { allow_tf32: true })).toThrow('allow_tf32');
  expect(() => torch.setFloat32MatmulPrecision('hihg' as never)).toThrow("'high'");
});
