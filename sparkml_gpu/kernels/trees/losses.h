// Each loss at one row, and what a row then adds to the sums of a tree.
#pragma once
#include "data.h"

enum {
  SQUARED,
  LOGISTIC,
  SOFTMAX,
  GBT_SQUARED,
  GBT_ABSOLUTE,
  GBT_LOGISTIC,
  ABSOLUTE,
  QUANTILE,
  HUBER,
  POISSON,
  GAMMA,
  TWEEDIE,
  GIVEN,  // the label is the slope and the margin the curvature, which another kernel found
  N_LOSSES
};

constexpr double MIN_CURVATURE = 1e-16;

struct Derivatives {
  double slope, curvature, term;  // the last spares `row_loss` an exponential
};

FORMULA Derivatives derivatives(int code, double parameter, double label, double margin) {
  if (code == GIVEN) return {label, margin, 0.0};
  const double error = margin - label;
  if (code == LOGISTIC) {
    const double odds = portable_exp(-fabs(margin)), likelier = 1.0 / (1.0 + odds);
    const double chance = margin >= 0 ? likelier : odds * likelier;
    return {chance - label, odds * likelier * likelier, odds};
  }
  if (code == GBT_LOGISTIC) {
    const double sign = 2.0 * label - 1.0;
    return {-4.0 * sign / (1.0 + portable_exp(2.0 * sign * margin)), 1.0,
            portable_exp(-fabs(2.0 * margin))};
  }
  if (code == POISSON) {
    const double mean = portable_exp(margin);
    return {mean - label, mean, mean};
  }
  if (code == GAMMA) {
    const double ratio = label * portable_exp(-margin);
    return {1.0 - ratio, ratio, ratio};
  }
  if (code == TWEEDIE) {
    const double below = parameter - 1.0, above = 2.0 - parameter;
    const double pull = label * portable_exp(-below * margin), push = portable_exp(above * margin);
    return {push - pull, below * pull + above * push, pull / below + push / above};
  }
  double slope = error;
  if (code == GBT_SQUARED) {
    slope = 2.0 * error;
  } else if (code == GBT_ABSOLUTE) {
    slope = error > 0 ? 1.0 : -1.0;
  } else if (code == ABSOLUTE) {
    slope = error > 0 ? 1.0 : error < 0 ? -1.0 : 0.0;
  } else if (code == QUANTILE) {
    slope = error > 0 ? 1.0 - parameter : error < 0 ? -parameter : 0.0;
  } else if (code == HUBER) {
    slope = error > parameter ? parameter : error < -parameter ? -parameter : error;
  }
  return {slope, 1.0, slope};
}

// log(1 + x) for x from 0 to 1. Good to 36 bits, of which a tally keeps TALLY_BITS.
FORMULA double rough_log1p(double x) {
  const double s = x / (2.0 + x), z = s * s, z2 = z * z;
  const double low = 0.6666666665002355 + z * 0.4000001076996144,
               middle = 0.28570305721400596 + z * 0.22264711215493146,
               high = 0.17464702442100588 + z * 0.2078761681269441;
  return s * (2.0 + z * (low + z2 * (middle + z2 * high)));
}

FORMULA double row_loss(int code, double parameter, double label, double margin, double term) {
  const double error = margin - label;
  if (code == LOGISTIC || code == GBT_LOGISTIC) {
    const double factor = code == LOGISTIC ? 1.0 : 2.0;
    const double against = factor * margin * (1.0 - 2.0 * label);
    return factor * ((against > 0 ? against : 0.0) + rough_log1p(term));
  }
  if (code == POISSON || code == GAMMA || code == TWEEDIE) {
    const double log_label = portable_log(label > 0 ? label : 1.0);
    if (code == POISSON) return 2.0 * (label * (log_label - margin) + (term - label));
    if (code == GAMMA) return 2.0 * ((margin - log_label) + (term - 1.0));
    const double below = parameter - 1.0, above = 2.0 - parameter;
    return 2.0 * (term - (label > 0 ? portable_exp(above * log_label) / (below * above) : 0.0));
  }
  if (code == SQUARED || code == GBT_SQUARED) return error * error;
  return term * (code == HUBER ? error - 0.5 * term : error);
}

// `log_sum` is the logarithm of the sum of the exponentials of all the row's margins.
FORMULA Derivatives softmax_derivatives(bool is_label, double margin, double log_sum) {
  const double chance = portable_exp(margin - log_sum);
  return {chance - (is_label ? 1.0 : 0.0), 2.0 * chance * (1.0 - chance), 0.0};
}

struct Weighted {
  double gradient, hessian, moment;
};

FORMULA Weighted weighted(const Derivatives& found, double weight) {
  const double curvature = found.curvature > MIN_CURVATURE ? found.curvature : MIN_CURVATURE;
  return {found.slope * weight, curvature * weight, found.slope * weight * found.slope};
}

FORMULA i64 tally_slot(double value) { return i64(u64(bits_of(value)) >> 52 & 0x7FF); }

FORMULA i64 tally_amount(double value) {
  return i64(u64((bits_of(value) & ((1ll << 52) - 1)) | (1ll << 52)) >> (53 - TALLY_BITS));
}

FORMULA i64 fixed_gradient(double gradient, double scale) { return i64(gradient * scale); }

FORMULA i64 fixed_hessian(double hessian, double scale) {
  const i64 fixed = fixed_gradient(hessian, scale);
  return fixed + ((fixed == 0) & (hessian > 0));
}

// The digit of a value at `shift`, or more than any if its higher digits differ from `prefix`.
FORMULA u64 digit_of(double value, u64 prefix, int shift) {
  const u64 bits = u64(bits_of(value));
  return (bits ^ (-(bits >> 63) | 1ull << 63) ^ prefix) >> shift;
}

FORMULA u8 copies_drawn(u64 row_key, u64 tree_key, const u64* limits, i64 n_limits) {
  const u64 key = mix(row_key ^ tree_key);
  u8 copies = 0;
  for (i64 i = 0; i < n_limits; ++i) copies += key < limits[i];
  return copies;
}
