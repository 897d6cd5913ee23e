"""Which heading means which field."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from phaseboard import Invalid

# Saved rejects carry this column. It is never read.
REASON = "rejected_because"

WHOLE_NUMBERS = frozenset({"quantity", "on_hand"})
ORDER_AMOUNTS = ("order_discount", "shipping", "tax", "total")
DISCOUNTS = ("line_discount", "discount_rate", "discount_percent")
LINE_AMOUNTS = ("unit_price", "line_total", "line_tax", "discount", *DISCOUNTS)
NUMBERS = WHOLE_NUMBERS | {"price", *ORDER_AMOUNTS, *LINE_AMOUNTS}
DATES = frozenset({"placed_at", "counted_at"})
CHARGES = ("tip", "duty", "fee", "rounding")
OPTIONAL_AMOUNTS = (*CHARGES, "shipping_discount", "shipping_tax")
# These have a say in how the file writes numbers and dates only if --map names them.
OPTIONAL_NUMBERS = frozenset({*OPTIONAL_AMOUNTS, "gift_card_amount"})
OPTIONAL_DATES = frozenset({"paid_at", "due_on"})
TAX_NAMES = tuple(f"tax_{number}_name" for number in range(1, 6))


def squash(heading: str) -> str:
    """One spelling for Order ID, order_id and OrderId."""
    spelled = heading.casefold().replace("%", "percent").replace("#", "no")
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", spelled))


@dataclass(frozen=True)
class Layout:
    """Each field's usual headings, best first, after the field's own name."""

    names: Mapping[str, str]
    # One field of each group must be there.
    needs: Sequence[Sequence[str]]
    # Fields that are left unread if two columns have their heading.
    optional: frozenset[str] = frozenset()

    @cached_property
    def _headings(self) -> dict[str, list[str]]:
        return {f: [f.replace("_", ""), *usual.split()] for f, usual in self.names.items()}

    @cached_property
    def _known(self) -> set[str]:
        return {name for names in self._headings.values() for name in names}

    def match(self, header: Sequence[str], mapped: Mapping[str, str]) -> dict[str, int]:
        """The position of each field that the header has."""
        if unknown := [field for field in mapped if field not in self.names]:
            raise Invalid(
                "unknown_field",
                f"--map takes FIELD=HEADING, and {unknown[0]!r} is not a field. "
                f"The fields are {', '.join(self.names)}.",
            )
        headings = [squash(heading) for heading in header]
        # "Price (EUR)" is still the price.
        plain = [squash(re.sub(r"\(([A-Z]{3}|[$€£¥])\)", "", heading)) for heading in header]
        found = {
            field: headings.index(squash(heading))
            for field, heading in mapped.items()
            if heading and squash(heading) in headings
        }
        # Most rows that are tried as the header have no known heading.
        for field, names in () if self._known.isdisjoint(plain) else self._headings.items():
            for name in () if field in mapped else names:
                if name in plain and plain.index(name) not in found.values():
                    if field not in self.optional or plain.count(name) == 1:
                        found[field] = plain.index(name)
                    break
        return found

    def missing(self, found: Mapping[str, int]) -> list[str]:
        return [group[0] for group in self.needs if not any(field in found for field in group)]


_SKU = (
    "lineitemsku variantsku productsku itemsku stockcode productcode itemcode itemnumber itemno "
    "articlenumber articleno partnumber partno artikelnummer"
)
_CURRENCY = "currencycode ordercurrency wahrung devise"


def _address(*names: str) -> str:
    forms = ("shipto{}", "ship{}", "shipping{}", "delivery{}", "{}shipping")
    return " ".join(form.format(name) for name in names for form in forms)


_ORDER_NAMES = {
    "order_id": "ordernumber orderno ordernr orderref orderreference invoiceno invoicenumber "
    "invoiceid invoice order bestellnummer",
    "sku": _SKU,
    "product_id": "variantid variationid",
    "quantity": "qty lineitemquantity quantityordered orderedquantity orderqty units menge",
    "unit_price": "lineitemprice priceeach priceperunit itemprice itemcost price einzelpreis preis",
    "name": "lineitemname productname itemname description productdescription",
    "line_discount": "lineitemdiscount linediscountamount itemdiscount",
    "discount_rate": "",
    "discount_percent": "discountpercentage discountpct discpercent",
    "discount": "discountamount disc rabatt",
    "line_tax": "lineitemtax itemtax",
    "line_total": "lineamount lineitemtotal itemtotal extendedprice",
    "currency": _CURRENCY,
    "customer_id": "customernumber customerno customercode clientid customer kundennummer",
    "customer_name": "billingname",
    "email": "customeremail emailaddress billingemail emailbilling",
    "payment_method": "payment paymenttype",
    "payment_token": "token cardtoken",
    "placed_at": "orderdate invoicedate createdat datecreated orderedat date",
    "order_discount": "discounttotal totaldiscount totaldiscounts cartdiscountamount",
    "shipping": "freight shippingtotal shippingamount shippingcost shippingfee "
    "ordershippingamount postage",
    "tax": "ordertax totaltax taxtotal ordertotaltaxamount taxes taxamount vat vatamount",
    "taxes_included": "taxincluded",
    "total": "ordertotal ordertotalamount grandtotal",
    "status": "orderstatus sourcestatus",
    "financial_status": "paymentstatus paid",
    "fulfillment_status": "fulfilmentstatus shippingstatus",
    "shipped_at": "shippeddate dateshipped shippedon shipped",
    "cancelled_at": "canceledat cancelleddate cancelled canceled",
    "test": "istest testorder",
    "ship_name": _address("name"),
    "ship_line1": _address("line1", "address1", "address", "street") + " address1 address street",
    "ship_line2": _address("line2", "address2") + " address2",
    "ship_city": _address("city") + " city",
    "ship_region": _address("region", "province", "state"),
    "ship_postal_code": _address("postalcode", "postcode", "zip") + " postalcode postcode zip",
    "ship_country": _address("country") + " country",
}
_OPTIONAL_NAMES = {
    "tax_percent": "taxrate vatrate vatpercent taxratepercent vatratepercent gstrate gstpercent "
    "linetaxrate mwstsatz steuersatz",
    "taxable": "lineitemtaxable",
    "options": "lineitemoptions lineitemproperties itemoptions productoptions lineitemvariant "
    "variations personalization personalisation",
    "requires_shipping": "lineitemrequiresshipping",
    "custom_item": "",
    "tip": "tips tipamount gratuity",
    "duty": "duties dutyamount",
    "fee": "fees feeamount feetotal handling handlingfee surcharge",
    "rounding": "roundoff roundingamount",
    "shipping_discount": "shippingdiscountamount",
    "shipping_tax": "shippingtaxamount shippingtaxtotal shippingvat",
    "gift_card_amount": "paidbygiftcard giftcardpayment",
    "paid_at": "paiddate datepaid paidon paymentdate",
    "terms_days": "paymentterms terms",
    "due_on": "paymentduedate paymentdue invoiceduedate duedate",
    "shipping_method": "shippingmethodtitle shipmethod deliverymethod shippingservice versandart",
    "note": "customernote deliveryinstructions deliverynotes ordernote ordernotes notes comments "
    "comment",
    "reference": "ponumber pono purchaseorder purchaseordernumber customerpo po customerreference "
    "customerref yourreference yourref",
    "ship_company": _address("company", "companyname") + " company companyname",
    "ship_phone": _address("phone", "phonenumber") + " phone phonenumber telephone customerphone",
    **dict.fromkeys(TAX_NAMES, ""),
}
OPTIONAL = frozenset(_OPTIONAL_NAMES)
_NAMES = _ORDER_NAMES | _OPTIONAL_NAMES
ORDERS = Layout(_NAMES, [["order_id"], ["sku", "product_id"], ["quantity"]], OPTIONAL)
# Either of two files, where one holds the orders and the other their lines.
ORDERS_OR_LINES = Layout(_NAMES, [["order_id"]], OPTIONAL)

# In Shopify's export these headings mean something else than they do elsewhere.
SHOPIFY_HEADINGS = {"order_id": "Name", "order_discount": "Discount Amount", "tax": "Taxes"}

PRODUCTS = Layout(
    {
        "sku": _SKU + " code",
        "product_id": "id",
        "name": "productname itemname title description product bezeichnung",
        "price": "unitprice variantprice regularprice sellingprice retailprice listprice preis",
        "currency": _CURRENCY,
        "on_hand": "unitsinstock stockonhand quantityonhand qtyonhand stockquantity stockqty "
        "stocklevel stock inventory variantinventoryqty quantity qty bestand",
        "tracked": "trackstock trackinventory managestock",
        "counted_at": "",
    },
    [["sku", "product_id"], ["price"]],
)


def is_shopify(header: Sequence[str]) -> bool:
    return {"name", "lineitemquantity", "financialstatus"} <= set(map(squash, header))
