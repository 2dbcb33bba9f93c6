// Finds a row's margins as trees/scoring.cpp does, to the bit.
package sparkml_gpu;

import java.util.Arrays;
import org.apache.spark.unsafe.Platform;

public final class Trees extends Scores {
  // A node is named by its first byte in `nodes`, and a key by its first in `keys`. Reading them
  // with no test of bounds saves a quarter of a walk; trees/model/soundness.py has made that test.
  private static final int NODE_SHIFT = 4, THRESHOLD_AT = 0, KEY_AT = 8, LEFT_CHILD_AT = 12;
  private static final int KEY_SHIFT = 3;
  private static final long FIRST = Platform.LONG_ARRAY_OFFSET;

  // spark/stages/trees/jvm_scoring.py says what the arrays hold.
  private int[] roots, walkers, ranks, outputs, used, firstWords, tableStarts, table;
  private long[] nodes, masks;
  private double[] addends, base;
  private int leafWidth;
  private boolean takesFewSteps;

  private int[] at;  // each tree's node, in the order of `roots`
  private double[] cells;  // of the used features
  private long[] keys;  // two for each: with NaN below all numbers, and above

  public void setTrees(
      byte[] roots, byte[] walkers, byte[] ranks, byte[] outputs, boolean takesFewSteps) {
    this.takesFewSteps = takesFewSteps;
    this.roots = ints(roots);
    this.walkers = ints(walkers);
    this.ranks = ints(ranks);
    this.outputs = ints(outputs);
    for (int i = 0; i < this.roots.length; i++) this.roots[i] <<= NODE_SHIFT;
  }

  public void setNodes(byte[] used, byte[] slots, byte[] leftChildren, byte[] thresholds) {
    this.used = ints(used);
    int[] ownSlots = ints(slots), children = ints(leftChildren);
    double[] numbers = doubles(thresholds);
    nodes = new long[2 * numbers.length];
    for (int i = 0; i < numbers.length; i++) {
      long node = FIRST + (i << NODE_SHIFT);
      Platform.putLong(
          nodes, node + THRESHOLD_AT, Math.min(key(numbers[i], 1), Long.MAX_VALUE - 1));
      Platform.putInt(nodes, node + KEY_AT, ownSlots[i] << KEY_SHIFT);
      Platform.putInt(nodes, node + LEFT_CHILD_AT, children[i] << NODE_SHIFT);
    }
  }

  public void setCategories(byte[] firstWords, byte[] masks, byte[] tableStarts, byte[] table) {
    this.firstWords = ints(firstWords);
    this.masks = longs(masks);
    this.tableStarts = ints(tableStarts);
    this.table = ints(table);
  }

  public void setLeaves(byte[] addends, byte[] base) {
    this.addends = doubles(addends);
    this.base = doubles(base);
    leafWidth = this.addends.length / (nodes.length / 2);
  }

  protected void makeRoom() {
    super.makeRoom();
    at = new int[roots.length];
    cells = new double[used.length];
    keys = new long[2 * used.length];
  }

  protected void findMargins() {
    if (takesFewSteps && !isSparse) {
      walkInTurn();
    } else {
      walkTogether();
    }
    addLeaves();
  }

  // Looks only at the values on the row's way.
  private void walkInTurn() {
    for (int i = 0; i < at.length; i++) {
      int node = roots[i];
      for (int left = leftChild(node); left != node; left = leftChild(node)) {
        int slot = slot(node);
        node = left + step(node, key(value(used[slot >> 1]), slot & 1));
      }
      at[i] = node;
    }
  }

  private void walkTogether() {
    gather();
    System.arraycopy(roots, 0, at, 0, at.length);
    for (int level = 0; level < walkers.length; level++) {
      if (firstWords == null) {
        descend(walkers[level]);
      } else {
        descendWithCategories(walkers[level]);
      }
    }
  }

  private void gather() {
    if (isSparse) {
      Arrays.fill(cells, 0.0);
      Arrays.fill(keys, 0L);
      for (int entry = 0; entry < nEntries; entry++) {
        int place = Arrays.binarySearch(used, indices[entry]);
        if (place >= 0) put(place, value(entry));
      }
    } else {
      for (int place = 0; place < used.length; place++) put(place, value(used[place]));
    }
  }

  private void put(int place, double value) {
    cells[place] = value;
    keys[2 * place] = key(value, 0);
    keys[2 * place + 1] = key(value, 1);
  }

  // Ordered as the numbers are, with one zero.
  private static long key(double value, int sideOfNaN) {
    if (value != value) return sideOfNaN == 0 ? Long.MIN_VALUE : Long.MAX_VALUE;
    long bits = Double.doubleToRawLongBits(value), sign = bits >> 63;
    return ((bits & Long.MAX_VALUE) ^ sign) - sign;
  }

  // All trees take a level together and without a branch, so that their loads overlap.
  private void descend(int nTrees) {
    long[] nodes = this.nodes, keys = this.keys;
    int[] at = this.at;
    for (int i = 0; i < nTrees; i++) {
      long node = FIRST + at[i];
      long key = Platform.getLong(keys, FIRST + Platform.getInt(nodes, node + KEY_AT));
      int step = key > Platform.getLong(nodes, node + THRESHOLD_AT) ? 1 << NODE_SHIFT : 0;
      at[i] = Platform.getInt(nodes, node + LEFT_CHILD_AT) + step;
    }
  }

  private void descendWithCategories(int nTrees) {
    for (int i = 0; i < nTrees; i++) {
      int node = at[i], slot = slot(node), word = firstWords[node >> NODE_SHIFT];
      int step = word < 0 ? step(node, keys[slot]) : categorySide(slot, word) << NODE_SHIFT;
      at[i] = leftChild(node) + step;
    }
  }

  private int slot(int node) {
    return Platform.getInt(nodes, FIRST + node + KEY_AT) >> KEY_SHIFT;
  }

  private int leftChild(int node) {
    return Platform.getInt(nodes, FIRST + node + LEFT_CHILD_AT);
  }

  // From the left child to the one that the key takes.
  private int step(int node, long key) {
    return key > Platform.getLong(nodes, FIRST + node + THRESHOLD_AT) ? 1 << NODE_SHIFT : 0;
  }

  private int categorySide(int slot, int firstWord) {
    int place = slot >> 1, start = tableStarts[place], code = (int) cells[place];
    boolean isCode = code == cells[place] && code >= 0 && code < tableStarts[place + 1] - start;
    int bin = isCode ? table[start + code] : -1;
    return bin < 0 ? slot & 1 : (int) (~masks[firstWord + (bin >> 6)] >>> (bin & 63)) & 1;
  }

  private void addLeaves() {
    if (base.length == 1) {
      double sum = base[0];
      for (int tree = 0; tree < ranks.length; tree++) sum += addends[at[ranks[tree]] >> NODE_SHIFT];
      margins[0] = sum;
      return;
    }
    System.arraycopy(base, 0, margins, 0, base.length);
    for (int tree = 0; tree < ranks.length; tree++) {
      int first = (at[ranks[tree]] >> NODE_SHIFT) * leafWidth;
      for (int k = 0; k < leafWidth; k++) margins[outputs[tree] + k] += addends[first + k];
    }
  }
}
