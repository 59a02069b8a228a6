// 3x3 convolution with a stride of one, by Winograd's F(4x4, 3x3), which takes a quarter of the
// multiplications. See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2015).
#pragma once

#include "kernels/vector/images.h"

namespace fulmen::kernels::winograd {

// The zeros around an image.
struct Padding {
  Index top, left;
};

// A convolution's weights are seen as images, one for each output channel, of 3x3 pixels. `bias` may be null.
void convolve(ConstImages input, ConstImages weight, const float* bias, Padding padding, Images out);

void input_gradient(ConstImages grad, ConstImages weight, Padding padding, Images input_grad);

void weight_gradient(ConstImages grad, ConstImages input, Padding padding, Images weight_grad);

}  // namespace fulmen::kernels::winograd
