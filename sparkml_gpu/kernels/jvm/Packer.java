// Turns rows into blocks of buffers, in the form that arrays/packed.py reads.
package sparkml_gpu;

import java.io.BufferedOutputStream;
import java.io.DataOutputStream;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Iterator;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.function.FlatMapFunction;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.expressions.SpecializedGetters;
import org.apache.spark.sql.catalyst.expressions.UnsafeArrayData;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.types.*;
import org.apache.spark.unsafe.Platform;
import org.apache.spark.unsafe.types.UTF8String;

public final class Packer implements FlatMapFunction {
  private final StructType schema;
  private final int blockBytes;
  private String folder;  // or null
  private long mostBytes;

  public Packer(StructType schema, int blockBytes) {
    this.schema = schema;
    this.blockBytes = blockBytes;
  }

  // A task then gives one row: the name of its file, or null if it has more bytes than that.
  public void writeTo(String folder, long mostBytes) {
    this.folder = folder;
    this.mostBytes = mostBytes;
  }

  public Iterator call(Object rows) throws IOException {
    Iterator blocks = new Blocks((Iterator) rows, schema, blockBytes);
    if (folder == null) return blocks;
    String name = String.valueOf(TaskContext.get().taskAttemptId());
    Object[] cells = {write(blocks, new File(folder, name)) ? UTF8String.fromString(name) : null};
    return Collections.singleton(new GenericInternalRow(cells)).iterator();
  }

  private boolean write(Iterator blocks, File file) throws IOException {
    DataOutputStream out =
        new DataOutputStream(new BufferedOutputStream(new FileOutputStream(file)));
    try {
      while (blocks.hasNext() && out.size() <= mostBytes) {
        InternalRow block = (InternalRow) blocks.next();
        for (int i = 0; i < block.numFields(); i++) {
          byte[] bytes = block.getBinary(i);
          out.writeLong((long) bytes.length);
          out.write(bytes);
          out.write(new byte[-bytes.length & 7]);
        }
      }
      return out.size() <= mostBytes;
    } finally {
      out.close();
    }
  }

  private static final class Blocks implements Iterator {
    private final Iterator rows;
    private final int blockBytes;
    private final ArrayList buffers = new ArrayList();
    private final Column row;
    private final int[] filled = new int[1];  // the bytes in all buffers

    Blocks(Iterator rows, StructType schema, int blockBytes) {
      this.rows = rows;
      this.blockBytes = blockBytes;
      row = new Column(schema, false, buffers, filled);
    }

    public boolean hasNext() {
      return rows.hasNext();
    }

    public Object next() {
      do {
        row.addFields((InternalRow) rows.next());
      } while (filled[0] < blockBytes && rows.hasNext());
      Object[] block = new Object[buffers.size()];
      for (int i = 0; i < block.length; i++) block[i] = ((Buffer) buffers.get(i)).take();
      return new GenericInternalRow(block);
    }
  }

  static final class Buffer {
    byte[] bytes = new byte[64];
    private int size;
    private final int[] filled;

    Buffer(ArrayList all, int[] filled) {
      this.filled = filled;
      all.add(this);
    }

    // Where `Platform` finds so many new bytes. It may replace `bytes`.
    long extend(int count) {
      int start = size;
      size = Math.addExact(size, count);
      filled[0] += count;
      if (size > bytes.length) bytes = Arrays.copyOf(bytes, Math.max(size, 2 * bytes.length));
      return (long) Platform.BYTE_ARRAY_OFFSET + start;
    }

    void add(long bits, int width) {
      long at = extend(width);
      if (width == 8) {
        Platform.putLong(bytes, at, bits);
      } else if (width == 4) {
        Platform.putInt(bytes, at, (int) bits);
      } else if (width == 2) {
        Platform.putShort(bytes, at, (short) bits);
      } else {
        Platform.putByte(bytes, at, (byte) bits);
      }
    }

    byte[] take() {
      byte[] taken = Arrays.copyOf(bytes, size);
      filled[0] -= size;
      size = 0;
      return taken;
    }
  }

  static final class Column {
    private static final int DOUBLE = 0, FLOAT = 1, LONG = 2, INT = 3, SHORT = 4, BYTE = 5,
                             BOOLEAN = 6, STRING = 7, ARRAY = 8, STRUCT = 9;
    private static final String[] NAMES = {"double", "float",   "long",   "integer", "short",
                                           "byte",   "boolean", "string", "array",   "struct"};

    private final int kind, width;
    private final Buffer nulls, cells, text;  // `cells` has the numbers, or else the lengths
    private final Column[] children;

    Column(DataType type, boolean isNullable, ArrayList buffers, int[] filled) {
      kind = Arrays.asList(NAMES).indexOf(type.typeName());
      width = kind < STRING ? type.defaultSize() : 4;
      nulls = isNullable ? new Buffer(buffers, filled) : null;
      cells = kind == STRUCT ? null : new Buffer(buffers, filled);
      text = kind == STRING ? new Buffer(buffers, filled) : null;
      StructField[] fields = kind == STRUCT ? ((StructType) type).fields() : new StructField[0];
      children = new Column[kind == ARRAY ? 1 : fields.length];
      for (int i = 0; i < fields.length; i++) {
        children[i] = new Column(fields[i].dataType(), fields[i].nullable(), buffers, filled);
      }
      if (kind == ARRAY) {
        ArrayType array = (ArrayType) type;
        children[0] = new Column(array.elementType(), array.containsNull(), buffers, filled);
      }
    }

    void addFields(InternalRow row) {
      for (int i = 0; i < children.length; i++) children[i].add(row, i);
    }

    // `from` is null in a null struct.
    void add(SpecializedGetters from, int at) {
      boolean isNull = from == null || from.isNullAt(at);
      if (nulls != null) nulls.add(isNull ? 1L : 0L, 1);
      if (kind == STRUCT) {
        addFields(isNull ? null : from.getStruct(at, children.length));
      } else if (isNull) {
        cells.add(0L, width);
      } else if (kind == ARRAY) {
        ArrayData array = from.getArray(at);
        cells.add((long) array.numElements(), width);
        children[0].addAll(array);
      } else if (kind == STRING) {
        UTF8String string = from.getUTF8String(at);
        cells.add((long) string.numBytes(), width);
        long place = text.extend(string.numBytes());
        string.writeToMemory(text.bytes, place);
      } else {
        cells.add(bits(from, at), width);
      }
    }

    void addAll(ArrayData array) {
      int count = array.numElements();
      if (kind >= STRING || !(array instanceof UnsafeArrayData)) {
        for (int i = 0; i < count; i++) add(array, i);
      } else if (count > 0) {
        addNumbers((UnsafeArrayData) array, count);
      }
    }

    // The gain over Spark's own writer, which takes one number at a time.
    void addNumbers(UnsafeArrayData array, int count) {
      long first = array.getBaseOffset() + UnsafeArrayData.calculateHeaderPortionInBytes(count);
      int size = Math.multiplyExact(count, width);
      long place = cells.extend(size);
      Platform.copyMemory(array.getBaseObject(), first, cells.bytes, place, (long) size);
      if (nulls == null) return;
      int start = (int) (nulls.extend(count) - Platform.BYTE_ARRAY_OFFSET);
      for (int i = 0; i < count; i++) nulls.bytes[start + i] = (byte) (array.isNullAt(i) ? 1 : 0);
    }

    long bits(SpecializedGetters from, int at) {
      if (kind == DOUBLE) return Double.doubleToRawLongBits(from.getDouble(at));
      if (kind == FLOAT) return Float.floatToRawIntBits(from.getFloat(at));
      if (kind == LONG) return from.getLong(at);
      if (kind == INT) return from.getInt(at);
      if (kind == SHORT) return from.getShort(at);
      if (kind == BYTE) return from.getByte(at);
      return from.getBoolean(at) ? 1L : 0L;
    }
  }
}
