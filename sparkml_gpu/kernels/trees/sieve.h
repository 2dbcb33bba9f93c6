// Rules out, without a division or a branch, the splits of a node that cannot beat a gain.
#pragma once
#include "criteria.h"
#include "views.h"

// With L and H the left side's gradient and hessian, T and W the node's, and lambda in each side's
// hessian, a split scores T**2 / W + (L - H * T / W)**2 * W / (H * (W - H)), or less for alpha.
// Every rounding errs towards hope.
class Sieve {
 public:
  Sieve() = default;

  Sieve(const Sums& total, double gain, const SplitRule& rule) {
    while (u64(total.hessian) >> hessian_shift_ >> 52) ++hessian_shift_;
    const double gradient_unit = rule.gradient_unit * (1 << GRADIENT_SHIFT),
                 hessian_unit = rule.hessian_unit * (1 << hessian_shift_);
    const double gradient = double(total.gradient) / (1 << GRADIENT_SHIFT);
    lambda_ = rule.reg_lambda / hessian_unit;
    const double whole = double(total.hessian) / (1 << hessian_shift_) + 2 * lambda_;
    const double lightest = std::max(rule.min_hessian, rule.hessian_unit) / hessian_unit;
    mean_ = gradient / whole, doubt_ = 1 + SLACK * fabs(gradient);
    whole_ = whole * (1 - SLACK), lightest_ = (lambda_ + lightest) * (1 - SLACK);
    const double parent =
        newton_score(double(total.gradient) * rule.gradient_unit, total.hessian, rule);
    const double score = (parent + gain) / gradient_unit * (hessian_unit / gradient_unit);
    factor_ = (score * (1 - SLACK) - gradient * mean_ * (1 + SLACK)) / whole * (1 - SLACK);
    if (!(factor_ < INFINITY)) factor_ = 0;
  }

  // Gives a sign to each step's mark if the split with its running sums and `more` on the left has
  // hope, and says whether any has. With `adds`, it keeps the signs that are there.
  bool mark(const i64* running, i64 size, const Sums& more, i64* marks, bool adds) const {
    return vectorised([=, own = *this, gradient = u64(more.gradient) + (1ull << 63),
                       hessian = u64(more.hessian)] {
      i64 any = 0;
#pragma GCC ivdep
      for (i64 i = 0; i < size; ++i) {
        const double left = whole_number((running[2 * i] + gradient) >> GRADIENT_SHIFT, 0x1p51);
        const double weight =
            whole_number((running[2 * i + 1] + hessian) >> own.hessian_shift_, 0) + own.lambda_;
        const double distance = fabs(left - own.mean_ * weight) + own.doubt_;
        const double least = own.factor_ * std::max(weight, own.lightest_) *
                             std::max(own.whole_ - weight, own.lightest_);
        const i64 mark = distance * distance < least ? 0 : -1;
        marks[i] = adds ? marks[i] | mark : mark;
        any |= mark;
      }
      return any < 0;
    });
  }

 private:
  static constexpr double SLACK = 0x1p-44;   // more than all the rounding here and in a gain
  static constexpr int GRADIENT_SHIFT = 12;  // sums lose the low bits that a double has no room for

  int hessian_shift_ = 0;
  double lambda_ = 0, mean_ = 0, doubt_ = 0, whole_ = 0, lightest_ = 0, factor_ = 0;

  // Of 52 bits. AVX2 has no instruction for a cast.
  static FORMULA double whole_number(u64 bits, double bias) {
    return float_of(i64(bits) | bits_of(0x1p52)) - (0x1p52 + bias);
  }
};
