// Finds each node's best split in its histogram.
#include <mutex>

#include "chance.h"
#include "nodes.h"
#include "records.h"
#include "sieve.h"
#include "steps.h"

namespace {

constexpr i64 UNTESTED = -1;

// One feature's cells in one node. Planes are `plane_size` pairs apart.
struct Cells {
  const i64* pairs;
  i64 plane_size, n_bins;

  const i64* operator[](i64 bin) const { return pairs + 2 * bin; }
};

// One thread's search, with the room that it needs.
class Searcher {
 public:
  Searcher(const BinLayout& layout, const NodeTable& table, const SplitRule& rule,
           const i8* directions)
      : layout_(layout),
        table_(table),
        rule_(rule),
        directions_(directions),
        channels_(2 * table.n_channels()) {}

  // Overwrites `record` if the feature has a split of higher gain. `squares` may be null.
  void search(const i64* node, const i64* squares, i64 feature, Cells cells, i64* record) {
    if (!may_split(node)) return;
    if (!squares || layout_.kinds[feature] != CATEGORICAL ||
        cells.n_bins <= rule_.spared_categories) {
      return find_split(node, feature, cells, UNTESTED, record);
    }
    Evidence evidence(node + TOTALS, squares, rule_);
    const i64 n_listed = list_from(cells, evidence.least_weight(cells.n_bins));
    for (i64 i = 0; i < n_listed; ++i) {
      evidence.take(cells[steps_[i]], cells.plane_size, cells.n_bins);
    }
    evidence.take(cells[cells.n_bins], cells.plane_size, cells.n_bins);
    if (evidence.beyond_chance(1.0) == 0) return;
    own_.assign(table_.record_size(), 0);
    find_split(node, feature, cells, n_listed, own_.data());
    const double gain = evidence.beyond_chance(float_of(own_[GAIN]));
    own_[GAIN] = bits_of(gain);
    if (gain > float_of(record[GAIN])) std::copy(own_.begin(), own_.end(), record);
  }

  // If the feature was tested against chance, `steps_` has `n_listed` categories that may count.
  void find_split(const i64* node, i64 feature, Cells cells, i64 n_listed, i64* record) {
    const bool tested = n_listed != UNTESTED;
    const bool categorical = layout_.kinds[feature] == CATEGORICAL;
    require(!categorical || cells.n_bins < 64 * table_.mask_words());
    const bool unordered =
        categorical && rule_.criterion != NEWTON && layout_.n_codes(feature) <= rule_.max_unordered;
    ordered_ = categorical && !unordered;
    if (ordered_) order_categories(cells, tested ? n_listed : list_filled(cells), node + TOTALS);
    const bool better = rule_.criterion == NEWTON ? by_gradients(node, feature, cells, record)
                        : table_.n_planes == 1
                            ? by_classes<2>(node, feature, cells, unordered, record)
                            : by_classes<0>(node, feature, cells, unordered, record);
    if (!better) return;
    if (tested) {
      record[MISSING] = with_unseen_way(record[MISSING], record + LEFT_SUMS, node + TOTALS, rule_);
    }
    u64* mask = reinterpret_cast<u64*>(record) + LEFT_SUMS + table_.n_channels();
    std::fill_n(mask, table_.mask_words(), 0);
    if (unordered) mask[0] = record[BIN] | (record[MISSING] & MISSING_LEFT) << cells.n_bins;
    if (ordered_) write_mask(mask, cells.n_bins, record[BIN], record[MISSING] & MISSING_LEFT);
  }

 private:
  const BinLayout layout_;
  const NodeTable table_;
  const SplitRule rule_;
  const i8* directions_;
  bool ordered_ = false;
  std::vector<std::pair<double, i64>>
      order_;  // the key and the bin of each category that takes part
  std::vector<i64> channels_, steps_, running_, hopeful_, own_;
  Sieve sieve_;
  std::pair<const i64*, double> sifted_ = {};  // the node and the gain that it was made for

  bool may_split(const i64* node) const {
    const i64 weight = node_weight(node, rule_);
    return !has_one_class(node, rule_) && can_stand(weight / 2, i64(rule_.min_count), rule_);
  }

  // Writes to `steps_` the first bin and all that hold anything, and returns their number. In a
  // small node most are empty, at random, which a branch would guess wrong.
  i64 list_filled(Cells cells) {
    if (i64(steps_.size()) <= cells.n_bins) steps_.resize(cells.n_bins + 1);
    i64 *steps = steps_.data(), size = 0;
    for (i64 bin = 0, n_planes = table_.n_planes; bin < cells.n_bins; ++bin) {
      i64 bits = (bin == 0) | cells[bin][0] | cells[bin][1];
      for (int i = 2; i < 2 * n_planes; ++i) bits |= channel_of(cells[bin], cells.plane_size, i);
      steps[size] = bin, size += bits != 0;
    }
    return size;
  }

  // As `list_filled`, but it may leave out bins below `least_weight`, if that is positive.
  i64 list_from(Cells cells, i64 least_weight) {
    if (least_weight <= 0) return list_filled(cells);
    if (i64(steps_.size()) <= cells.n_bins) steps_.resize(cells.n_bins + 1);
    i64 *steps = steps_.data(), size = 0;
    for (i64 bin = 0; bin < cells.n_bins; ++bin)
      steps[size] = bin, size += cells[bin][1] >= least_weight;
    return size;
  }

  void order_categories(Cells cells, i64 n_listed, const i64* total) {
    order_.clear();
    for (i64 i = 0; i < n_listed; ++i) {
      double key;
      if (category_key(cells[steps_[i]], cells.plane_size, cells.n_bins, total, rule_, key)) {
        order_.emplace_back(key, steps_[i]);
      }
    }
    std::sort(order_.begin(), order_.end());
  }

  // Bins outside the order go the missing way; those in it that go the other way are flipped.
  void write_mask(u64* mask, i64 n_bins, i64 last_left, bool missing_left) const {
    if (missing_left) *std::fill_n(mask, n_bins >> 6, ~0ull) = ~0ull >> (63 - (n_bins & 63));
    for (i64 step = 0; step < i64(order_.size()); ++step) {
      const i64 bin = order_[step].second;
      if ((step <= last_left) != missing_left) mask[bin >> 6] ^= 1ull << (bin & 63);
    }
  }

  // Writes the running sums and the sieve's marks, and says whether any step has hope.
  bool sift(const i64* node, Cells cells, const Sums& total, const Sums& missing, double gain) {
    const i64 size = cells.n_bins;
    if (i64(hopeful_.size()) < size) hopeful_.resize(size), running_.resize(2 * size);
    Pair sum = {0, 0}, *running = reinterpret_cast<Pair*>(running_.data());
    const Pair* pairs = reinterpret_cast<const Pair*>(cells.pairs);
    i64 i = 0;
    for (; i + 2 <= size; i += 2) {  // two cells a step, as each step waits for the last
      const Pair first = pairs[i], both = first + pairs[i + 1];
      running[i] = sum + first, running[i + 1] = sum += both;
    }
    if (i < size) running[i] = sum + pairs[i];
    if (sifted_ != std::pair(node, gain))
      sifted_ = {node, gain}, sieve_ = Sieve(total, gain, rule_);
    const bool any = sieve_.mark(running_.data(), size, {}, hopeful_.data(), false);
    if (missing.empty()) return any;
    return sieve_.mark(running_.data(), size, missing, hopeful_.data(), true) || any;
  }

  bool by_gradients(const i64* node, i64 feature, Cells cells, i64* record) {
    const i64 n_planes = table_.n_planes, size = ordered_ ? i64(order_.size()) : cells.n_bins;
    const auto at_step = [&](i64 step) {
      return load_sums(cells[ordered_ ? order_[step].second : step], n_planes, cells.plane_size);
    };
    const Sums total = load_sums(node + TOTALS, n_planes, 1);
    Sums missing = ordered_ ? total : load_sums(cells[cells.n_bins], n_planes, cells.plane_size);
    for (i64 step = 0; ordered_ && step < size; ++step) missing = missing - at_step(step);
    Candidate best = {float_of(record[GAIN]), -1, 0, {}};
    const bool filtered = !directions_ && !ordered_ && size >= 8;
    if (filtered && !sift(node, cells, total, missing, best.gain)) return false;

    const NewtonJudge judge{rule_, total, missing, directions_ ? node + BOUNDS : nullptr,
                            directions_ ? directions_[feature] : 0};
    const i64* hopeful = hopeful_.data();
    if (filtered && n_planes == 1) {
      for (i64 step = 0; step < size; ++step) {
        while (step + 4 < size &&
               (hopeful[step] | hopeful[step + 1] | hopeful[step + 2] | hopeful[step + 3]) >= 0)
          step += 4;
        if (hopeful[step] < 0 && cells[step][1]) {
          judge.offer({running_[2 * step], running_[2 * step + 1], 0}, step, best);
        }
      }
    } else {
      Sums below = {0, 0, 0};
      for (i64 step = 0; step < size; ++step) {
        const Sums own = at_step(step);
        below = below + own;
        if (!own.empty() && (!filtered || hopeful[step] < 0)) judge.offer(below, step, best);
      }
    }
    if (best.step >= 0) best.write(record, feature, n_planes);
    return best.step >= 0;
  }

  template <int CHANNELS>
  bool by_classes(const i64* node, i64 feature, Cells cells, bool unordered, i64* record) {
    const int n_channels = CHANNELS ? CHANNELS : table_.n_channels();
    const ChannelJudge judge{rule_, node + TOTALS, n_channels};
    i64 on_stack[4];
    i64 *below = CHANNELS ? on_stack : channels_.data(), *missing = below + n_channels;
    const auto add = [&](i64* sums, i64 bin, i64 sign) {
      for (int i = 0; i < n_channels; ++i) {
        sums[i] += sign * channel_of(cells[bin], cells.plane_size, i);
      }
    };
    for (int i = 0; i < n_channels; ++i) below[i] = 0, missing[i] = ordered_ ? judge.total[i] : 0;
    if (!ordered_) add(missing, cells.n_bins, 1);
    for (i64 step = 0; ordered_ && step < i64(order_.size()); ++step) {
      add(missing, order_[step].second, -1);
    }
    const bool seen = any_channel(missing, n_channels);
    bool better = false;
    const auto offer = [&](i64 step) {
      if (judge.offer<CHANNELS>(record, below, missing, seen)) {
        record[FEATURE] = feature, record[BIN] = step, better = true;
      }
    };
    if (unordered) {  // the step's bits are the bins on the left
      require(0 < cells.n_bins && cells.n_bins < 32);
      for (i64 step = 0; step < 1ll << (cells.n_bins - 1); offer(step++)) {
        for (i64 bin = 0; step && bin < cells.n_bins; ++bin) {
          add(below, bin, (step >> bin & 1) - ((step - 1) >> bin & 1));
        }
      }
    } else if (ordered_) {
      for (i64 step = 0; step < i64(order_.size()); offer(step++)) {
        add(below, order_[step].second, 1);
      }
    } else {
      for (i64 i = 0, n_filled = list_filled(cells); i < n_filled; offer(steps_[i++])) {
        add(below, steps_[i], 1);
      }
    }
    return better;
  }
};

void keep_better_records(Array<i64, 2> records, Array<const i64, 2> others) {
  require(others.has_shape(records.length(), records.shape[1]) && records.shape[1] >= LEFT_SUMS);
  for (i64 i = 0; i < records.length(); ++i) {
    keep_better(records[i].data, others[i].data, records.shape[1]);
  }
}

}  // namespace

void search(Threads threads, Array<const i64, 4> built, std::optional<Kept> parents,
            Maybe<const i64> parent_slots, Maybe<i64, 4> siblings, Span span, NodeTable table,
            Array<const i64> nodes, Maybe<const u8, 2> allowed, SplitRule rule,
            Maybe<const i8> directions, Maybe<const i64, 2> squares, Array<i64, 2> best) {
  span.check(), table.check(rule);
  const i64 n_built = built.length(), n_planes = table.n_planes, n_cells = span.n_cells(),
            together = parents ? 2 : 1;
  const i64 n_features = span.layout.n_features(), record_size = table.record_size();
  require(built.has_shape(n_built, n_planes, n_cells, 2) &&
          best.has_shape(together * n_built, record_size));
  require(nodes.size() == best.length() &&
          (!allowed || allowed->has_shape(nodes.size(), n_features)));
  require(!squares || squares->has_shape(nodes.size(), Squares::WORDS));
  require(!parents || (parent_slots && parent_slots->size() == n_built &&
                       parents->built[0].size() == built[0].size()));
  require((!siblings || siblings->has_shape(n_built, n_planes, n_cells, 2)) &&
          (!directions || directions->size() == n_features));

  threads = threads.at_most(4 * built.size() / grain());
  const i64 block_cells = n_cells / (threads.count * (1 + n_cells / (threads.count * grain())));
  std::vector<i64> edges = {span.first};
  for (i64 feature = span.first + 1; feature <= span.stop; ++feature) {
    if (feature == span.stop || span.cell(feature) - span.cell(edges.back()) >= block_cells) {
      edges.push_back(feature);
    }
  }
  const i64 n_blocks = i64(edges.size()) - 1;
  struct Room {
    Searcher searchers[2];  // for each of two siblings
    std::vector<i64> records, sibling;
  };
  const Searcher searcher(span.layout, table, rule, data_or_null(directions));
  std::vector<Room> rooms(threads.count, {{searcher, searcher}, {}, {}});
  std::mutex merging;
  threads.each_from_home(n_built * n_blocks, [&](i64 task, i64 thread) {
    const i64 pair = task % n_built, block = task / n_built, slot = together * pair;
    Room& room = rooms[thread];
    room.records.assign(together * record_size, 0);
    for (i64 side = 0; side < together; ++side) {  // only what ties with the best so far may count
      const std::lock_guard lock(merging);
      room.records[side * record_size + GAIN] = std::max(best[slot + side][GAIN], 1ll) - 1;
    }
    const i64* parent = parents ? parents->at((*parent_slots)[pair]) : nullptr;
    for (i64 feature = edges[block]; feature < edges[block + 1]; ++feature) {
      const i64 first = 2 * span.cell(feature), size = span.layout.n_cells(feature);
      const auto search_in = [&](i64 side, const i64* pairs, i64 plane_size) {
        if (allowed && !(*allowed)[slot + side][feature]) return;
        const i64* own_squares = squares ? (*squares)[slot + side].data : nullptr;
        room.searchers[side].search(table[nodes[slot + side]], own_squares, feature,
                                    {pairs, plane_size, size - 1},
                                    &room.records[side * record_size]);
      };
      const i64* child = built[pair].data + first;
      search_in(0, child, n_cells);
      if (!parent) continue;
      if (i64(room.sibling.size()) < 2 * n_planes * size) room.sibling.resize(2 * n_planes * size);
      i64* sibling = siblings ? (*siblings)[pair].data + first : room.sibling.data();
      const i64 plane_size = siblings ? n_cells : size;
      for (i64 plane = 0; plane < n_planes; ++plane) {
        vectorised([size, whole = parent + first + 2 * plane * n_cells,
                    part = child + 2 * plane * n_cells, rest = sibling + 2 * plane * plane_size] {
#pragma GCC ivdep
          for (i64 i = 0; i < 2 * size; ++i) rest[i] = whole[i] - part[i];
        });
      }
      search_in(1, sibling, plane_size);
    }
    const std::lock_guard lock(merging);
    for (i64 side = 0; side < together; ++side) {
      keep_better(best[slot + side].data, &room.records[side * record_size], record_size);
    }
  });
}

EXPORT(search)
EXPORT(keep_better_records)
