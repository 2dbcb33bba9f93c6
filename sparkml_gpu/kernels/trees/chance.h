// How much of a split's gain on categories is not chance. trees/grow/chance.py has the reasoning.
#pragma once
#include "criteria.h"

// Sums over a node's rows: of the squared distance from its mean, of that times the row's share of
// the weight, and of the squared weight. Magnitudes are widened to add up to about 2**61, so a sum
// of squares takes two words.
struct Squares {
  static constexpr int DISTANCES = 0, SHARED = 2, WEIGHTS = 4, WORDS = 6;
  static constexpr double HIGH_UNIT = 0x1p73, LOW_UNIT = 0x1p36;
  i64 words[WORDS] = {};

  FORMULA void add(int sum, double square) {
    const double high = square / HIGH_UNIT + ROUNDER;  // which vectorises, where a cast would not
    const double low = (square - (high - ROUNDER) * HIGH_UNIT) / LOW_UNIT + ROUNDER;
    words[sum] += bits_of(high) - bits_of(ROUNDER),
        words[sum + 1] += bits_of(low) - bits_of(ROUNDER);
  }

  static FORMULA double read(const i64* words, int sum) {
    return double(words[sum]) * HIGH_UNIT + double(words[sum + 1]) * LOW_UNIT;
  }
};

// How far a node's rows lie from its mean.
struct Spread {
  const SplitRule& rule;
  const i64* total;
  double weight, share_unit = 0.0, mean = 0.0, purity = 0.0;
  double widening = 1.0, weight_widening = 1.0;  // of a squared distance, and of a squared weight

  FORMULA Spread(const i64* total, const SplitRule& rule)
      : rule(rule), total(total), weight(double(weight_of(total, 1, rule))) {
    if (weight <= 0) return;
    share_unit = 1 / weight, mean = double(total[0]) / weight;
    weight_widening = 0x1p122 * share_unit * share_unit;
    widening = rule.criterion == NEWTON ? rule.gradient_widening * rule.gradient_widening
                                        : weight_widening;
    for (int label = 0; label < rule.n_classes; ++label) {
      const double share = double(total[label]) / weight;
      purity += share * share;
    }
  }

  FORMULA double of_gradient(double gradient, double hessian) const {
    const double distance = gradient - mean * hessian;
    return distance * distance;
  }

  // A row's pair has its gradient and hessian, or its weight for one of the two classes of `plane`.
  FORMULA double square_of(double first, double second, i64 plane) const {
    if (rule.criterion == NEWTON) return of_gradient(first, second);
    const double share = double(total[2 * plane + (second != 0)]) * share_unit;
    return (first + second) * (first + second) * fabs(1 - 2 * share + purity);
  }

  FORMULA double weight_in(double first, double second) const {
    return rule.criterion == NEWTON ? second : first + second;
  }

  FORMULA void add_row(double square, double own, Squares& sums) const {
    sums.add(Squares::DISTANCES, square * widening);
    sums.add(Squares::SHARED, square * widening * (own * share_unit));
    sums.add(Squares::WEIGHTS, own * own * weight_widening);
  }
};

// How far a feature's categories differ in one node. They can be taken in any order.
struct Evidence {
  static constexpr double UNIT = 0x1p-16, MOST = 0x1p30;  // of a term of `chi_squared`
  Spread node;
  double variance, row_weight;  // of a unit of weight, and of the row that it belongs to
  // Where the light rows are the far ones, a small category's weight understates its variance by so
  // much.
  double padding;
  i64 n_categories = 0, chi_squared = 0;

  FORMULA Evidence(const i64* total, const i64* squares, const SplitRule& rule)
      : node(total, rule) {
    variance = Squares::read(squares, Squares::DISTANCES) / node.widening * node.share_unit;
    row_weight = Squares::read(squares, Squares::WEIGHTS) / node.weight_widening * node.share_unit;
    padding = row_weight - Squares::read(squares, Squares::SHARED) / node.widening / variance;
    padding = padding > 0 ? padding : 0.0;
  }

  // A hessian below which `take` and `category_key` both pass a category over, or 0.
  FORMULA i64 least_weight(i64 n_bins) const {
    const SplitRule& rule = node.rule;
    const double least = 0.99 * rule.min_category_hessian / rule.hessian_unit / 4 - row_weight;
    const bool applies = rule.criterion == NEWTON && n_bins > rule.few_categories;
    return applies && least > 0 && least < 0x1p62 ? i64(least) : 0;
  }

  // A category that is a little too light to be ordered still counts, as weights may follow the
  // label.
  FORMULA void take(const i64* pair, i64 n_cells, i64 n_bins) {
    const SplitRule& rule = node.rule;
    const double weight = double(weight_of(pair, n_cells, rule));
    const bool light = n_bins > rule.few_categories &&
                       4 * (weight + row_weight) * rule.hessian_unit < rule.min_category_hessian;
    if (weight <= 0 || light) return;
    double square =
        rule.criterion == NEWTON ? node.of_gradient(double(pair[0]), double(pair[1])) : 0.0;
    for (int label = 0; label < rule.n_classes; ++label) {
      const double excess = double(channel_of(pair, n_cells, label)) -
                            double(node.total[label]) / node.weight * weight;
      square += excess * excess;
    }
    // With no less than a row's weight, categories of one row each can never pass.
    const double term =
        square / ((weight + padding > row_weight ? weight + padding : row_weight) * variance);
    n_categories += 1, chi_squared += i64((term < MOST ? term : MOST) / UNIT);
  }

  // By chance alone, chi-squared has the mean `freedom` and twice that variance.
  FORMULA double beyond_chance(double gain) const {
    const double freedom = double(n_categories > 1 ? n_categories - 1 : 1),
                 found = double(chi_squared) * UNIT;
    return found > freedom + node.rule.chance_deviations * sqrt(2 * freedom)
               ? gain * (1 - freedom / found)
               : 0.0;
  }
};

// The flags of a tested split. A deep node lacks most categories, so they take the heavier side.
FORMULA i64 with_unseen_way(i64 flags, const i64* left, const i64* total, const SplitRule& rule) {
  return flags & MISSING_SEEN ? flags : 2 * weight_of(left, 1, rule) > weight_of(total, 1, rule);
}
